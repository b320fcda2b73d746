//! Keeping a mistake that is made a million times from filling the terminal, or hiding another.

use std::collections::HashMap;
use std::time::{Duration, Instant};

/// So many lines of one shape are written freely. After that each waits twice as long as the last.
const FREE_LINES: usize = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// Lines of any further shapes count as being of one.
const MOST_SHAPES: usize = 100;

#[derive(Default)]
pub struct Limiter(HashMap<String, Run>);

/// The lines that differ only in their numbers.
struct Run {
    first_lines: Vec<String>,
    last_written: Instant,
    pause: Duration,
    has_left_out: bool,
}

impl Limiter {
    /// If the line is to be written, gives what to add to it.
    pub fn admit(&mut self, line: &str, now: Instant) -> Option<&'static str> {
        let shape = Some(shape_of(line)).filter(|own| self.0.len() < MOST_SHAPES || self.0.contains_key(own));
        let fresh =
            || Run { first_lines: Vec::new(), last_written: now, pause: FIRST_PAUSE, has_left_out: false };
        let run = self.0.entry(shape.unwrap_or_default()).or_insert_with(fresh);
        if run.first_lines.len() < FREE_LINES && !run.first_lines.iter().any(|said| said == line) {
            run.first_lines.push(line.into());
            run.last_written = now;
            return Some(if run.first_lines.len() == FREE_LINES {
                " (more like this will be left out)"
            } else {
                ""
            });
        }
        if now < run.last_written + run.pause {
            run.has_left_out = true;
            return None;
        }
        (run.last_written, run.pause) = (now, (run.pause * 2).min(LONGEST_PAUSE));
        Some(if std::mem::take(&mut run.has_left_out) { " (more like this were left out)" } else { "" })
    }
}

fn shape_of(line: &str) -> String {
    line.split(' ').filter(|word| !word.contains(|letter: char| letter.is_ascii_digit())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_thins_out_and_hides_no_other_mistake() {
        let (mut limiter, began) = (Limiter::default(), Instant::now());
        let mut admit = |line: &str, second| limiter.admit(line, began + Duration::from_secs(second));
        let written: Vec<_> = (0..100)
            .filter(|second| admit(&format!("QP {second:#x}: wr_id {second} failed"), *second).is_some())
            .collect();
        assert_eq!(written, [0, 1, 2, 7, 17, 37, 77]);
        assert_eq!(admit("QP 0x1: wr_id 1 was dropped", 100), Some(""));
        assert_eq!(admit("QP 0x1: wr_id 1 was dropped", 100), None);
        assert_eq!(admit("QP 0x1: wr_id 1 failed", 200), Some(" (more like this were left out)"));
    }

    #[test]
    fn lines_that_never_repeat_are_limited_too() {
        let (mut limiter, now) = (Limiter::default(), Instant::now());
        let written = (1..2000).filter(|length| limiter.admit(&"x".repeat(*length), now).is_some()).count();
        assert_eq!((written, limiter.0.len()), (MOST_SHAPES + FREE_LINES, MOST_SHAPES + 1));
    }
}
