//! Help, man pages and completions.

use crate::scratch::{Scratch, assert_mentions};

#[test]
fn each_command_has_examples_in_its_help_and_its_man_page() {
    let scratch = Scratch::with(&[]);
    scratch.run("unwinder manual pages");
    let help = scratch.run("unwinder --help");
    let listed = help.split("\n\n").find(|part| part.starts_with("Commands:")).unwrap().lines();
    let commands: Vec<_> = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();
    assert!(commands.contains(&"record"), "{help}");
    for command in commands {
        let example = format!("unwinder {command}");
        let help = scratch.run(&format!("{example} --help"));
        let page = scratch.read(&format!("pages/unwinder-{command}.1"));
        for (text, heading) in [(help, "Examples:"), (page, ".SH EXAMPLES")] {
            assert_mentions(text.split_once(heading).expect(command).1, &[&example]);
        }
    }
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let complete = |typed: &str| {
        Scratch::with(&[]).run(&format!(
            "source <(unwinder completions bash); COMP_WORDS=({typed}); \
             COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _unwinder unwinder ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        ))
    };
    assert_eq!(complete("unwinder rec"), "record\n");
    assert_eq!(complete("unwinder record --cg"), "--cgroup\n");
    assert_eq!(complete("unwinder report --frames py"), "python\n");
}
