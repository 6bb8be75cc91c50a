//! py-spy's flags: each works, or says what to use instead.

use std::ffi::OsString;
use std::io::Write;

use clap::error::{ContextKind, ContextValue, ErrorKind};

enum Answer {
    /// Our spelling of the same thing.
    Means(&'static str),
    /// What unwinder does without being asked.
    Always(&'static str),
    Instead(&'static str),
}

fn answer(command: &str, flag: &str) -> Option<Answer> {
    use Answer::*;
    Some(match (command, flag) {
        ("record" | "top" | "dump", "-n" | "--native") => Always("native frames are shown"),
        ("record" | "top" | "dump", "--full-filenames") => Always("file names are whole"),
        ("record" | "top", "-s" | "--subprocesses") => Always("child processes are sampled"),
        ("record" | "top", "--nonblocking") => Always("the program is never paused"),
        ("record" | "top", "-i" | "--idle") => Means("--mode=wall"),
        ("record" | "top", "-g" | "--gil") => Means("--mode=gil"),
        ("record", "-t" | "--threads") => Means("--by=thread"),
        ("record", "--function" | "--nolineno") => Means("--no-lines"),
        ("dump", "-s" | "--subprocesses") => Instead("run `unwinder dump` for each process"),
        ("dump", "-l" | "--locals") => Instead("unwinder reads no variables: use a debugger"),
        ("dump", "--nonblocking") => {
            Instead("`unwinder record --mode wall -d 1s -f text` holds no thread, even briefly")
        }
        _ => return None,
    })
}

/// Parses `words`. Only what clap has refused is looked at, so a command's own flags never are.
pub fn parse<Cli: clap::Parser>(mut words: Vec<OsString>) -> Result<Cli, clap::Error> {
    loop {
        let mut error = match Cli::try_parse_from(&words) {
            Err(error) => error,
            parsed => return parsed,
        };
        let command = words.get(1).and_then(|word| word.to_str()).unwrap_or_default();
        let context = |kind| error.get(kind).map(ContextValue::to_string).unwrap_or_default();
        let (flag, value) = (context(ContextKind::InvalidArg), context(ContextKind::InvalidValue));
        let own_words = || words.iter().take_while(|word| *word != "--");
        let place = own_words().position(|word| *word == *flag);
        let tip = match (error.kind(), answer(command, &flag), place) {
            (ErrorKind::UnknownArgument, Some(Answer::Means(ours)), Some(place)) => {
                words[place] = ours.into();
                continue;
            }
            (ErrorKind::UnknownArgument, Some(Answer::Always(fact)), Some(place)) => {
                let _ = writeln!(std::io::stderr(), "note: {flag} is not needed: {fact}");
                words.remove(place);
                continue;
            }
            (ErrorKind::UnknownArgument, Some(Answer::Instead(tip)), _) => tip,
            (ErrorKind::UnknownArgument, Some(_), None) => "give py-spy's flags one by one",
            (ErrorKind::UnknownArgument, None, _)
                if matches!(command, "record" | "top") && !flag.starts_with('-') =>
            {
                "a command goes after `--`, as in `-- python3 app.py`"
            }
            _ if value == "chrometrace" => "speedscope and firefox also show samples in time order",
            _ if value == "unlimited" => "without -d, a recording has no time limit",
            _ if flag.starts_with("--rate") && own_words().any(|word| word == "-F") => {
                "-F is the rate, as in perf; for py-spy's -F, use --no-lines"
            }
            _ => return Err(error),
        };
        error.remove(ContextKind::SuggestedArg);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
        return Err(error);
    }
}
