//! Places intervals on the wall clock, which may jump, by the monotonic clock, which does not.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// A larger disagreement between the clocks within one interval is a jump.
const JUMP: Duration = Duration::from_secs(1);
/// Retention believes a jump forward only once it has held for this long.
const PROBATION: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy)]
pub struct Now {
    pub wall: SystemTime,
    pub steady: Instant,
}

impl Now {
    pub fn read() -> Self {
        Self { wall: SystemTime::now(), steady: Instant::now() }
    }

    /// What the wall clock would say at `later` had it not been touched.
    fn wall_at(&self, later: Instant) -> SystemTime {
        self.wall + (later - self.steady)
    }
}

pub struct Closed {
    pub start: SystemTime,
    pub duration: Duration,
    /// The time by which to judge the age of data.
    pub trusted_now: SystemTime,
}

pub struct Clock {
    interval: Duration,
    opened: Now,
    /// The last reading before a jump that is still on probation.
    before_jump: Option<Now>,
}

impl Clock {
    pub fn new(interval: Duration, now: Now) -> Self {
        Self { interval, opened: now, before_jump: None }
    }

    /// Intervals end on multiples of their length, so those of a fleet line up with each other and
    /// with minutes. One that would be very short is joined to the next.
    pub fn deadline(&self) -> Instant {
        let since_epoch = self.opened.wall.duration_since(UNIX_EPOCH).unwrap_or_default();
        let past_mark = since_epoch.as_nanos() % self.interval.as_nanos();
        let left = self.interval - Duration::from_nanos(past_mark as u64);
        self.opened.steady + if left < self.interval / 10 { left + self.interval } else { left }
    }

    /// Ends the open interval and starts the next.
    pub fn close(&mut self, now: Now) -> Closed {
        let opened = std::mem::replace(&mut self.opened, now);
        let elapsed = now.steady - opened.steady;
        let (jump, direction) = match now.wall.duration_since(opened.wall_at(now.steady)) {
            Ok(ahead) => (ahead, "forward"),
            Err(behind) => (behind.duration(), "back"),
        };
        let (start, duration) = match now.wall.duration_since(opened.wall) {
            Ok(duration) if jump < JUMP => (opened.wall, duration),
            _ => {
                log::warn!(direction, seconds = jump.as_secs(); "the clock jumped");
                self.before_jump.get_or_insert(opened);
                (now.wall.checked_sub(elapsed).unwrap_or(UNIX_EPOCH), elapsed)
            }
        };
        self.before_jump.take_if(|before| now.steady - before.steady > PROBATION);
        let unjumped = self.before_jump.map_or(now.wall, |before| before.wall_at(now.steady));
        Closed { start, duration, trusted_now: now.wall.min(unjumped) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::testing::at;

    const TEN: Duration = Duration::from_secs(10);

    fn clocks() -> impl Fn(u64, u64) -> Now {
        let boot = Instant::now();
        move |wall, steady| Now { wall: at(wall), steady: boot + Duration::from_secs(steady) }
    }

    #[test]
    fn intervals_end_on_the_clocks_marks_and_leave_no_gap() {
        let now = clocks();
        let mut clock = Clock::new(TEN, now(3, 0));
        assert_eq!(clock.deadline(), now(10, 7).steady);
        let first = clock.close(now(11, 8));
        assert_eq!(clock.deadline(), now(20, 17).steady);
        assert_eq!(first.start + first.duration, clock.close(now(20, 17)).start);
    }

    #[test]
    fn a_jump_moves_an_interval_but_keeps_its_length() {
        let now = clocks();
        let mut clock = Clock::new(TEN, now(5000, 0));
        let back = clock.close(now(100, 10));
        assert_eq!((back.start, back.duration, back.trusted_now), (at(90), TEN, at(100)));
    }

    #[test]
    fn a_jump_forward_ages_no_data_until_it_has_held_for_a_day() {
        let (now, year) = (clocks(), 365 * 86_400);
        let mut clock = Clock::new(TEN, now(0, 0));
        let jumped = clock.close(now(year + 10, 10));
        assert_eq!((jumped.start, jumped.duration, jumped.trusted_now), (at(year), TEN, at(10)));
        assert_eq!(clock.close(now(year + 90_000, 90_000)).trusted_now, at(year + 90_000));
    }
}
