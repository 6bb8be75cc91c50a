//! How settings are spelt, alike on the command line, in the config file and in the API.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{DateTime, Days, Local, NaiveDate, NaiveDateTime, NaiveTime, TimeZone};

use crate::store::key;
pub use crate::store::parse_mode as mode;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(3600);
const SMALLEST_STORE: u64 = 500_000;

type Parsed<T> = Result<T, String>;

pub fn span(text: &str) -> Parsed<Duration> {
    let text = text.trim();
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    (seconds.or_else(|| humantime::parse_duration(text).ok()).filter(|span| !span.is_zero()))
        .ok_or_else(|| format!("`{text}` is not a length of time such as 30, 500ms, 5m, 2h or 7d"))
}

pub fn rate(text: &str) -> Parsed<u32> {
    let rate = text.trim().parse().ok().filter(|&rate| rate > 0);
    rate.ok_or_else(|| format!("`{text}` is not a whole number of samples a second, such as 19"))
}

pub fn interval(text: &str) -> Parsed<Duration> {
    let allowed = |span: &Duration| (SHORTEST_INTERVAL..=LONGEST_INTERVAL).contains(span);
    Some(span(text)?).filter(allowed).ok_or_else(|| "an interval lasts from 100ms to 1h".into())
}

pub fn size(text: &str) -> Parsed<u64> {
    let size = text.trim().parse::<bytesize::ByteSize>().ok().filter(|size| size.0 > 0);
    size.map(|size| size.0).ok_or_else(|| format!("`{text}` is not a size such as 500MB or 2GiB"))
}

pub fn store_size(text: &str) -> Parsed<u64> {
    let size = Some(size(text)?).filter(|&size| size >= SMALLEST_STORE);
    size.ok_or_else(|| format!("`{text}` is too small: a store needs at least 500kB"))
}

pub fn address(text: &str) -> Parsed<SocketAddr> {
    let text = text.trim();
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
    (port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse()))
        .map_err(|_| format!("`{text}` is not a port, or an address such as 0.0.0.0:7070"))
}

pub fn choice<T: clap::ValueEnum>(text: &str) -> Parsed<T> {
    T::from_str(text.trim(), true).map_err(|_| {
        let choices = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = choices.map(|choice| choice.get_name().to_owned()).collect();
        format!("`{text}` is not one of {}", names.join(", "))
    })
}

pub fn label(text: &str) -> Parsed<(String, String)> {
    let (key, value) = (text.split_once('='))
        .ok_or_else(|| format!("`{text}` is not KEY=VALUE, such as region=eu"))?;
    Ok((label_key(key.trim())?, value.trim().into()))
}

pub fn label_key(text: &str) -> Parsed<String> {
    let is_plain = text.chars().all(|it| it.is_ascii_alphanumeric() || "_.-".contains(it));
    if !is_plain || !text.starts_with(|it: char| it.is_ascii_alphabetic()) {
        Err(format!("the label `{text}` must be a letter, then letters, digits, `_`, `.` or `-`"))
    } else if [key::PID, key::PROCESS, key::THREAD, "tid"].contains(&text) {
        Err(format!("the label `{text}` is set for each sample; choose another key"))
    } else {
        Ok(text.into())
    }
}

/// A time ago, RFC 3339, or a date or a time of day in the local zone.
pub fn moment(text: &str) -> Parsed<SystemTime> {
    moment_seen_from(text.trim(), &Local::now())
}

fn moment_seen_from<Zone: TimeZone>(text: &str, now: &DateTime<Zone>) -> Parsed<SystemTime> {
    if ["now", "0", "0s"].contains(&text) {
        return Ok(now.clone().into());
    }
    if let Ok(ago) = span(text) {
        return Ok(SystemTime::from(now.clone()).checked_sub(ago).unwrap_or(UNIX_EPOCH));
    }
    if let Ok(exact) = DateTime::parse_from_rfc3339(text) {
        return Ok(exact.into());
    }
    let last_time = |clock: NaiveTime| {
        let days_back = Days::new((clock > now.time()).into());
        now.date_naive().checked_sub_days(days_back).map(|day| day.and_time(clock))
    };
    let local: Option<NaiveDateTime> = match text.split_once([' ', 'T']) {
        Some((day, clock)) => (day.parse::<NaiveDate>().ok().zip(clock.parse().ok()))
            .map(|(day, clock)| day.and_time(clock)),
        None => (text.parse::<NaiveDate>().ok().map(NaiveDateTime::from))
            .or_else(|| last_time(text.parse().ok()?)),
    };
    let local = local.ok_or_else(|| {
        format!(
            "`{text}` is not a time such as 2h (ago), 03:12, \"2026-01-31 03:12\" or \
             2026-01-31T03:12:00Z"
        )
    })?;
    now.timezone().from_local_datetime(&local).single().map(Into::into).ok_or_else(|| {
        format!("the clocks changed at {local}; add the offset, as in 2026-10-25T02:30:00+02:00")
    })
}

/// For messages: to the second, in the local zone.
pub fn spell_moment(time: SystemTime) -> String {
    DateTime::<Local>::from(time).to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_a_time_ago_or_a_time_on_a_clock() {
        let now = DateTime::parse_from_rfc3339("2026-03-10T09:00:00+02:00").unwrap();
        for (text, expected) in [
            ("30", "2026-03-10T06:59:30Z"),
            ("7d", "2026-03-03T07:00:00Z"),
            ("03:12", "2026-03-10T01:12:00Z"),
            ("23:00:05", "2026-03-09T21:00:05Z"),
            ("2026-03-01", "2026-02-28T22:00:00Z"),
            ("2026-03-01 03:12", "2026-03-01T01:12:00Z"),
            ("2026-03-01T03:12:00-05:00", "2026-03-01T08:12:00Z"),
        ] {
            let expected = humantime::parse_rfc3339(expected).unwrap();
            assert_eq!(moment_seen_from(text, &now), Ok(expected), "{text}");
        }
        for text in ["", "yesterday", "25:00", "01/02/2026", "-5m"] {
            assert!(moment_seen_from(text, &now).unwrap_err().contains("03:12"), "{text}");
        }
    }

    #[test]
    fn a_bare_port_means_loopback() {
        assert_eq!(address("7070").unwrap().to_string(), "127.0.0.1:7070");
        assert_eq!(address("[::]:80").unwrap().to_string(), "[::]:80");
        assert!(address("70000").is_err() && address(":7070").is_err());
    }

    #[test]
    fn sizes_and_spans_have_units_and_bounds() {
        assert_eq!((size("2GiB"), size("5 MB"), size("77")), (Ok(2 << 30), Ok(5_000_000), Ok(77)));
        assert_eq!(span("0.5"), Ok(Duration::from_millis(500)));
        assert!(store_size("1kB").is_err() && interval("2h").is_err() && span("0s").is_err());
        assert!(label("pid=1").is_err() && label("a b=1").is_err() && label("region").is_err());
    }
}
