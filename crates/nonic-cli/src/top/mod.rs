//! `nonic top`: a live view of a fabric's programs and QPs.

mod rows;
mod view;

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use nonic::raw::fabric::Console;
use nonic::settings::Settings;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};

use self::rows::Sampler;
use self::view::View;
use crate::failure::Failure;
use crate::manage::programs::{self, ProgramStatus};
use crate::manage::{describe, explain};

const INTERVALS: std::ops::RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(3600);

/// A bare number counts seconds.
pub fn interval(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(&text).ok());
    time.filter(|time| INTERVALS.contains(time))
        .ok_or_else(|| format!("{text:?} is not a time from 100ms to 1h"))
}

pub fn show(settings: &Settings, interval: Duration) -> Result<(), Failure> {
    if !io::stdout().is_terminal() {
        return Err(Failure::Usage("top needs a terminal: for a script, use `nonic status --json`".into()));
    }
    look(settings)?;
    let outcome = ratatui::try_init().and_then(|terminal| follow(terminal, settings, interval));
    ratatui::try_restore().and(outcome).map_err(Failure::Output)
}

/// It connects each time, so that it finds a fabric that has been started again.
fn look(settings: &Settings) -> Result<Vec<ProgramStatus>, Failure> {
    let look = |console: Console| programs::gather(&console, settings, &console.survey()?.layout);
    Console::open(settings).and_then(look).map_err(explain(settings))
}

fn follow(mut terminal: DefaultTerminal, settings: &Settings, interval: Duration) -> io::Result<()> {
    let (mut view, mut sampler, mut due) =
        (View::new(describe(settings)), Sampler::default(), Instant::now());
    loop {
        let now = Instant::now();
        if due <= now {
            view.update(look(settings).map(|programs| sampler.rows(&programs, now)));
            due = Instant::now() + interval;
        }
        terminal.draw(|frame| view.draw(frame))?;
        if event::poll(due.saturating_duration_since(Instant::now()))?
            && let Event::Key(KeyEvent { code, modifiers, .. }) = event::read()?
        {
            match code {
                KeyCode::Char('q' | 'Q') | KeyCode::Esc => return Ok(()),
                KeyCode::Char('c') if modifiers.contains(KeyModifiers::CONTROL) => return Ok(()),
                KeyCode::Up | KeyCode::Char('k') => view.move_by(-1),
                KeyCode::Down | KeyCode::Char('j') => view.move_by(1),
                KeyCode::PageUp => view.move_by(-view.page()),
                KeyCode::PageDown => view.move_by(view.page()),
                KeyCode::Home => view.move_by(isize::MIN),
                KeyCode::End => view.move_by(isize::MAX),
                _ => {}
            }
        }
    }
}
