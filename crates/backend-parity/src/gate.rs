//! A gate holds a rate between a floor and the card's ceiling, and shows how far it is from its goal.

use std::collections::BTreeMap;

use bf16_autotune::{Card, Precision, toolkit};
use serde::Serialize;

use crate::timing::Time;

/// The least ratio of each line, by name. `cargo xtask floors` raises them.
const FLOORS: &str = include_str!("../../../tests/parity/gates/floors.json");
/// Noise averages out, so a mean is held this much higher than the mean of its lines' floors.
const MEAN_OVER_FLOORS: f64 = 1.04;

/// What one iteration must do at the least.
#[derive(Clone, Copy, Debug)]
pub enum Work {
    Flops(f64, Precision),
    Bytes(f64),
}

/// One comparison with a peer.
#[derive(Clone, Debug)]
pub struct Measurement {
    pub name: String,
    /// How the result missed its reference, if it did.
    pub check: Result<(), String>,
    pub work: Work,
    pub time: Time,
    pub kernel: String,
    pub peer: &'static str,
    pub peer_ms: f64,
    /// The ratio of the peer's time to ours that the project aims for.
    pub goal: f64,
}

/// A gate's JSON line.
#[derive(Clone, Debug, Serialize)]
pub struct Verdict {
    pub gate: String,
    pub card: String,
    pub ms: f64,
    pub median_ms: f64,
    pub rate: f64,
    pub unit: &'static str,
    pub ceiling: Option<f64>,
    pub peer: &'static str,
    pub peer_ms: f64,
    pub ratio: f64,
    pub floor: Option<f64>,
    pub goal: f64,
    pub kernel: String,
    /// Autotune candidates that did not apply so far, by reason.
    pub skips: BTreeMap<String, usize>,
    pub autotune_failures: usize,
    pub passed: bool,
    pub failure: Option<String>,
}

/// A row of the table.
impl std::fmt::Display for Verdict {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { gate, ms, median_ms, rate, unit, ratio, goal, peer, kernel, .. } = self;
        let floor = self.floor.unwrap_or(f64::NAN);
        let remark = Standing { holds_floor: self.passed, meets_goal: ratio >= goal }.remark();
        write!(out, "{gate:<46} {ms:>9.4} {median_ms:>9.4} {rate:>6.0} {unit:<7} ")?;
        write!(out, "{ratio:>6.3} {floor:>5.2} {goal:>5.2}  {peer}, {kernel}{remark}")
    }
}

impl Measurement {
    fn judge(self, card: &Card, floor: Option<f64>) -> Verdict {
        let (rate, unit, ceiling) = match self.work {
            Work::Flops(flops, precision) => {
                (flops / 1e9, "TFLOP/s", card.ceiling(precision).map(|ceiling| ceiling / 1e12))
            }
            Work::Bytes(bytes) => (bytes / 1e6, "GB/s", Some(card.bandwidth / 1e9)),
        };
        let (rate, ratio, peer) = (rate / self.time.best, self.peer_ms / self.time.best, self.peer);
        let failure = match (&self.check, ceiling, floor) {
            (Err(miss), ..) => Some(format!("wrong result: {miss}")),
            (_, None, _) => {
                Some(format!("no ceiling is known for compute capability {}", card.capability))
            }
            (_, Some(ceiling), _) if rate > ceiling => Some(format!(
                "{rate:.0} {unit} is above the ceiling of {ceiling:.0}: the measurement is broken"
            )),
            (.., None) => Some(
                "it has no floor. Add its line to docs/gates.jsonl, and run `cargo xtask floors`"
                    .into(),
            ),
            (.., Some(floor)) if ratio.is_nan() || ratio < floor => {
                Some(format!("{ratio:.3} of {peer} is under the floor of {floor}"))
            }
            _ => None,
        };
        let autotune = bf16_autotune::summary();
        Verdict {
            card: card.name.clone(),
            ms: self.time.best,
            median_ms: self.time.median,
            rate,
            unit,
            ceiling,
            peer,
            peer_ms: self.peer_ms,
            ratio,
            floor,
            goal: self.goal,
            autotune_failures: autotune.failures(),
            skips: autotune.skips,
            passed: failure.is_none(),
            failure,
            gate: self.name,
            kernel: self.kernel,
        }
    }
}

/// Where a figure lies. Only the floor fails a gate.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    pub holds_floor: bool,
    pub meets_goal: bool,
}

impl Standing {
    fn remark(self) -> &'static str {
        match (self.holds_floor, self.meets_goal) {
            (false, _) => "  FAILED",
            (true, false) => "  MISSES ITS GOAL",
            (true, true) => "",
        }
    }
}

/// The measurements of one arm.
pub struct Gate {
    card: Card,
    floors: BTreeMap<String, f64>,
    verdicts: Vec<Verdict>,
    findings: usize,
    failures: Vec<String>,
}

impl Gate {
    /// # Panics
    /// Without a CUDA card: a gate that skipped itself would pass unseen.
    pub fn open() -> Self {
        if let Err(missing) = toolkit::driver(0) {
            panic!("the gates need a CUDA card: {missing}");
        }
        let card = Card::of(&crate::client(&crate::gpu())).expect("the driver describes its card");
        Self::on(card, serde_json::from_str(FLOORS).expect("floors.json maps names to numbers"))
    }

    fn on(card: Card, floors: BTreeMap<String, f64>) -> Self {
        println!(
            "{}\n{:<46} {:>9} {:>9} {:>14} {:>6} {:>5} {:>5}  peer, kernel",
            card.name, "gate", "ms", "median", "rate", "ratio", "floor", "goal"
        );
        Self { card, floors, verdicts: Vec::new(), findings: 0, failures: Vec::new() }
    }

    /// Whether to take a measurement: `BF16_GATE` may list parts of the names to keep, with commas.
    pub fn wants(name: &str) -> bool {
        std::env::var("BF16_GATE")
            .map_or(true, |parts| parts.split(',').any(|part| name.contains(part)))
    }

    pub fn record(&mut self, measurement: Measurement) {
        let floor = self.floors.get(&measurement.name).copied();
        let verdict = measurement.judge(&self.card, floor);
        println!("{verdict}");
        let failure = verdict.failure.iter().map(|failure| format!("{}: {failure}", verdict.gate));
        self.failures.extend(failure);
        self.verdicts.push(verdict);
    }

    /// Judges the geometric mean of the ratios that `chosen` accepts by name.
    pub fn require_mean(&mut self, what: &str, goal: f64, chosen: impl Fn(&str) -> bool) {
        let lines: Vec<_> = self.verdicts.iter().filter(|line| chosen(&line.gate)).collect();
        let count = lines.len();
        let mean_of = |figure: fn(&Verdict) -> f64| {
            (lines.iter().map(|line| figure(line).ln()).sum::<f64>() / count as f64).exp()
        };
        if count > 0 {
            let mean = mean_of(|line| line.ratio);
            let floor = MEAN_OVER_FLOORS * mean_of(|line| line.floor.unwrap_or(0.0));
            self.require(
                Standing { holds_floor: mean >= floor, meets_goal: mean >= goal },
                format!(
                    "geometric mean of {what} ({count}): {mean:.3}, floor {floor:.2}, goal {goal}"
                ),
            );
        }
    }

    /// Prints a `finding` that is not a ratio of times.
    pub fn require(&mut self, standing: Standing, finding: String) {
        println!("{finding}{}", standing.remark());
        self.findings += 1;
        self.failures.extend((!standing.holds_floor).then_some(finding));
    }

    /// Prints the autotune counts and the JSON lines.
    ///
    /// # Panics
    /// If anything failed, or nothing was measured.
    pub fn close(self) {
        println!("{}", bf16_autotune::summary());
        self.verdicts
            .iter()
            .for_each(|verdict| println!("{}", serde_json::to_string(verdict).unwrap()));
        assert!(
            self.verdicts.len() + self.findings > 0,
            "the gate measured nothing. If BF16_GATE is set, name only the arms that it matches"
        );
        assert!(self.failures.is_empty(), "the gate failed:\n{}", self.failures.join("\n"));
    }
}

#[cfg(test)]
mod tests {
    use bf16_reference::process::panic_of;

    use super::*;

    fn card(capability: u32) -> Card {
        Card { name: "planted".into(), capability, processors: 100, clock: 1e9, bandwidth: 1e12 }
    }

    /// 400 TFLOP/s, under a ceiling of 410, and 0.9 of its peer.
    fn passing() -> Measurement {
        let (work, time) = (Work::Flops(4e11, Precision::Half), Time { best: 1.0, median: 1.1 });
        Measurement {
            name: "gemm".into(),
            check: Ok(()),
            work,
            time,
            kernel: "planted".into(),
            peer: "cuBLAS",
            peer_ms: 0.9,
            goal: 1.0,
        }
    }

    fn closed(capability: u32, measurement: Measurement) {
        let mut gate = Gate::on(card(capability), [("gemm".into(), 0.85)].into());
        gate.record(measurement);
        gate.require_mean("all", 1.0, |_| true);
        gate.close();
    }

    #[test]
    fn a_missed_goal_passes_and_is_shown() {
        closed(90, passing());
        let row = |goal| Measurement { goal, ..passing() }.judge(&card(90), Some(0.85)).to_string();
        assert!(row(1.0).ends_with("0.900  0.85  1.00  cuBLAS, planted  MISSES ITS GOAL"));
        assert!(row(0.9).ends_with("0.900  0.85  0.90  cuBLAS, planted"));
    }

    #[test]
    fn a_line_has_its_json_fields() {
        let json = serde_json::to_value(passing().judge(&card(90), Some(0.85))).unwrap();
        let fields = ["gate", "card", "ms", "peer", "ratio", "floor", "goal", "passed", "rate"]
            .map(|field| json[field].to_string());
        assert_eq!(fields.join(" "), r#""gemm" "planted" 1.0 "cuBLAS" 0.9 0.85 1.0 true 400.0"#);
    }

    #[test]
    fn every_recorded_line_holds_its_floor_and_has_it_near() {
        let floors: BTreeMap<String, f64> = serde_json::from_str(FLOORS).unwrap();
        let mut worst = BTreeMap::<String, f64>::new();
        for line in include_str!("../../../docs/gates.jsonl").lines() {
            let line: serde_json::Value = serde_json::from_str(line).unwrap();
            let least = worst.entry(line["gate"].as_str().unwrap().into()).or_insert(f64::INFINITY);
            *least = least.min(line["ratio"].as_f64().unwrap());
        }
        for (gate, ratio) in worst {
            let floor = floors[&gate];
            assert!((0.4 * ratio..ratio).contains(&floor), "{floor} for {gate} at {ratio}");
        }
    }

    #[test]
    fn each_way_of_failing_fails() {
        let planted = [
            (Measurement { check: Err("row 3".into()), ..passing() }, "wrong result: row 3"),
            (
                Measurement { work: Work::Flops(4.2e11, Precision::Half), ..passing() },
                "above the ceiling of 410",
            ),
            (
                Measurement { work: Work::Flops(4e11, Precision::Tf32), ..passing() },
                "above the ceiling of 205",
            ),
            (
                Measurement { work: Work::Bytes(1.1e9), ..passing() },
                "1100 GB/s is above the ceiling of 1000",
            ),
            (Measurement { peer_ms: 0.84, ..passing() }, "0.840 of cuBLAS is under the floor"),
            (Measurement { peer_ms: 0.86, ..passing() }, "mean of all (1): 0.860, floor 0.88"),
            (Measurement { name: "new".into(), ..passing() }, "new: it has no floor"),
            (Measurement { peer_ms: f64::NAN, ..passing() }, "NaN of cuBLAS"),
        ];
        for (measurement, failure) in planted {
            assert!(panic_of(|| closed(90, measurement)).contains(failure), "{failure}");
        }
        assert!(panic_of(|| closed(61, passing())).contains("no ceiling is known"));
        let empty = Gate::on(card(90), BTreeMap::new());
        assert!(panic_of(|| empty.close()).contains("measured nothing"));
    }
}
