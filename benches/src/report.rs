//! Prints comparisons.

use serde_json::json;

/// Measures by name.
pub type Figures = Vec<(&'static str, f64)>;

pub struct Report {
    pub workload: &'static str,
    pub json: bool,
}

impl Report {
    /// One line. `peer` is another program, eventfan on a lighter job, or `target` for a stated bound.
    pub fn line(&self, peer: &str, measure: &str, ours: f64, theirs: f64) {
        let workload = self.workload;
        let ratio = ours / theirs;
        let ours = round(ours);
        let theirs = round(theirs);
        if self.json {
            let line = json!({ "workload": workload, "peer": peer, "measure": measure, "ours": ours, "theirs": theirs });
            println!("{line}");
        } else {
            let ratio = if ratio.is_finite() {
                format!("{ratio:.2}x")
            } else {
                String::new()
            };
            println!("{workload:<19} {measure:<30} {ours:>10}  {peer:<18} {theirs:>10} {ratio:>8}");
        }
    }

    /// A line for each measure that both have.
    pub fn compare(&self, peer: &str, ours: &Figures, theirs: &Figures) {
        for (measure, value) in ours {
            if let Some((_, other)) = theirs.iter().find(|(name, _)| name == measure) {
                self.line(peer, measure, *value, *other);
            }
        }
    }

    /// Our figures with nothing to compare them to.
    pub fn alone(&self, ours: &Figures) {
        ours.iter()
            .for_each(|(measure, value)| self.line("none", measure, *value, f64::NAN));
    }
}

fn round(value: f64) -> f64 {
    if value >= 1000.0 {
        value.round()
    } else {
        (value * 100.0).round() / 100.0
    }
}

pub fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() * percent / 100]
}

/// The median of each measure over runs that have the same measures.
pub fn medians(runs: &[Figures]) -> Figures {
    let median = |index: usize| percentile(runs.iter().map(|run| run[index].1).collect(), 50);
    runs[0]
        .iter()
        .enumerate()
        .map(|(index, (measure, _))| (*measure, median(index)))
        .collect()
}
