//! The progress bar and complaints on standard error, and Markdown on standard output.

use std::process::ExitCode;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};

pub struct Report {
    bar: ProgressBar,
    verdicts: Vec<bool>,
    complaints: Vec<String>,
}

impl Report {
    pub fn new(steps: usize) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {elapsed:>4}  {wide_msg}");
        let bar = ProgressBar::new(steps as u64).with_style(style.expect("the template is valid"));
        Self { bar, verdicts: Vec::new(), complaints: Vec::new() }
    }

    /// Takes that many steps. After a failure it complains, skips the rest and gives nothing.
    pub fn repeat<T>(
        &mut self,
        what: &str,
        steps: usize,
        mut step: impl FnMut() -> Result<T>,
    ) -> Option<Vec<T>> {
        let end = self.bar.position() + steps as u64;
        self.bar.set_message(what.to_owned());
        let results: Result<Vec<T>> = (0..steps).map(|_| step().inspect(|_| self.bar.inc(1))).collect();
        self.bar.set_position(end);
        results.map_err(|error| self.complain(format!("{error:#}"))).ok()
    }

    /// A missing program stops many rows, and is named once.
    fn complain(&mut self, complaint: String) {
        if !self.complaints.contains(&complaint) {
            self.bar.suspend(|| eprintln!("nonic-bench: {complaint}"));
            self.complaints.push(complaint);
        }
    }

    /// Counts a target, and gives the word for its cell.
    pub fn verdict(&mut self, is_met: bool) -> String {
        self.verdicts.push(is_met);
        if is_met { "yes" } else { "**no**" }.into()
    }

    pub fn table(&self, title: &str, heads: &[&str], rows: &[Vec<String>]) {
        if !rows.is_empty() {
            self.bar.suspend(|| println!("## {title}\n\n{}", markdown(heads, rows)));
        }
    }

    pub fn finish(self) -> ExitCode {
        self.bar.finish_and_clear();
        if !self.verdicts.is_empty() {
            let met = self.verdicts.iter().filter(|is_met| **is_met).count();
            println!("Targets met: {met} of the {} measured.", self.verdicts.len());
        }
        if self.complaints.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}

fn markdown(heads: &[&str], rows: &[Vec<String>]) -> String {
    let body: String = rows.iter().map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    format!("| {} |\n|{}\n{body}", heads.join(" | "), "---|".repeat(heads.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_has_a_rule_under_each_head() {
        assert_eq!(
            markdown(&["A", "B"], &[vec!["1".into(), "2".into()]]),
            "| A | B |\n|---|---|\n| 1 | 2 |\n"
        );
    }

    #[test]
    fn a_failure_skips_its_steps_and_is_told_once() {
        let mut report = Report::new(8);
        assert_eq!(report.repeat("good", 2, || Ok(1)), Some(vec![1, 1]));
        for _ in 0..2 {
            assert_eq!(report.repeat::<u8>("bad", 3, || anyhow::bail!("it broke")), None);
        }
        assert_eq!((report.bar.position(), report.complaints.len()), (8, 1));
        assert_eq!(report.finish(), ExitCode::FAILURE);
    }
}
