//! A gate holds a rate between a peer's floor and the card's ceiling.

use std::collections::BTreeMap;
use std::time::Instant;

use bf16_autotune::{Card, Precision, toolkit};
use burn::tensor::Device;
use serde::Serialize;

pub const ITERATIONS: usize = 10;
const REPEATS: usize = 3;

/// Sets a batch of [`ITERATIONS`] up off the clock, and returns the call that queues it.
pub type Batch<'a> = Box<dyn Fn() -> Box<dyn FnOnce() + 'a> + 'a>;

/// A batch that needs no set-up.
pub fn repeated<'a, T>(run: &'a impl Fn() -> T) -> Batch<'a> {
    Box::new(move || Box::new(move || (0..ITERATIONS).for_each(|_| drop(run()))))
}

/// Of one iteration, in milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct Time {
    pub best: f64,
    pub median: f64,
}

/// Times drained batches after one to warm up. The sides take turns, as a card slows while it warms.
pub fn time<const N: usize>(device: &Device, sides: [Batch; N]) -> [Time; N] {
    let mut sides = sides.map(|side| (side, Vec::new()));
    for _ in 0..=REPEATS {
        for (side, times) in &mut sides {
            let batch = side();
            device.sync().unwrap();
            let start = Instant::now();
            batch();
            device.sync().unwrap();
            times.push(start.elapsed().as_secs_f64() * 1e3 / ITERATIONS as f64);
        }
    }
    sides.map(|(_, mut times)| {
        times[1..].sort_by(f64::total_cmp);
        Time { best: times[1], median: times[1 + REPEATS / 2] }
    })
}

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
    /// The least ratio of the peer's time to ours.
    pub floor: f64,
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
    pub floor: f64,
    pub kernel: String,
    /// Autotune candidates that did not apply so far, by reason.
    pub skips: BTreeMap<String, usize>,
    pub autotune_failures: usize,
    pub passed: bool,
    pub failure: Option<String>,
}

impl Measurement {
    pub fn judge(self, card: &Card) -> Verdict {
        let (rate, unit, ceiling) = match self.work {
            Work::Flops(flops, precision) => {
                (flops / 1e9, "TFLOP/s", card.ceiling(precision).map(|ceiling| ceiling / 1e12))
            }
            Work::Bytes(bytes) => (bytes / 1e6, "GB/s", Some(card.bandwidth / 1e9)),
        };
        let (rate, ratio, Self { peer, floor, .. }) =
            (rate / self.time.best, self.peer_ms / self.time.best, &self);
        let failure = match (&self.check, ceiling) {
            (Err(miss), _) => Some(format!("wrong result: {miss}")),
            (_, None) => {
                Some(format!("no ceiling is known for compute capability {}", card.capability))
            }
            (_, Some(ceiling)) if rate > ceiling => Some(format!(
                "{rate:.0} {unit} is above the ceiling of {ceiling:.0}: the measurement is broken"
            )),
            _ if ratio.is_nan() || ratio < *floor => {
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
            floor: *floor,
            autotune_failures: autotune.failures(),
            skips: autotune.skips,
            passed: failure.is_none(),
            failure,
            gate: self.name,
            kernel: self.kernel,
        }
    }
}

/// The measurements of one arm.
pub struct Gate {
    card: Card,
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
        Self::on(Card::of(&crate::client(&crate::gpu())).expect("the driver describes its card"))
    }

    pub fn on(card: Card) -> Self {
        println!(
            "{}\n{:<46} {:>9} {:>9} {:>14} {:>6} {:>5}  peer, kernel",
            card.name, "gate", "ms", "median", "rate", "ratio", "floor"
        );
        Self { card, verdicts: Vec::new(), findings: 0, failures: Vec::new() }
    }

    /// Whether to take a measurement: `BF16_GATE` may list parts of the names to keep, with commas.
    pub fn wants(name: &str) -> bool {
        std::env::var("BF16_GATE")
            .map_or(true, |parts| parts.split(',').any(|part| name.contains(part)))
    }

    pub fn record(&mut self, measurement: Measurement) {
        let verdict = measurement.judge(&self.card);
        let Verdict { gate, ms, median_ms, rate, unit, ratio, floor, peer, kernel, .. } = &verdict;
        let remark = verdict.failure.as_ref().map_or(String::new(), |_| "  FAILED".into());
        println!(
            "{gate:<46} {ms:>9.4} {median_ms:>9.4} {rate:>6.0} {unit:<7} {ratio:>6.3} {floor:>5.2}  {peer}, {kernel}{remark}"
        );
        self.failures.extend(verdict.failure.iter().map(|failure| format!("{gate}: {failure}")));
        self.verdicts.push(verdict);
    }

    /// Holds the geometric mean of the ratios that `chosen` accepts by name to `floor`.
    pub fn require_mean(&mut self, what: &str, floor: f64, chosen: impl Fn(&str) -> bool) {
        let logs: Vec<_> = self
            .verdicts
            .iter()
            .filter(|verdict| chosen(&verdict.gate))
            .map(|verdict| verdict.ratio.ln())
            .collect();
        if !logs.is_empty() {
            let mean = (logs.iter().sum::<f64>() / logs.len() as f64).exp();
            self.require(
                mean >= floor,
                format!("geometric mean of {what} ({}): {mean:.3}, floor {floor}", logs.len()),
            );
        }
    }

    /// Prints `finding`, and fails the gate unless it `holds`.
    pub fn require(&mut self, holds: bool, finding: String) {
        println!("{finding}{}", if holds { "" } else { "  FAILED" });
        self.findings += 1;
        self.failures.extend((!holds).then_some(finding));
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
            floor: 0.85,
        }
    }

    fn closed(capability: u32, measurement: Measurement, mean: f64) {
        let mut gate = Gate::on(card(capability));
        gate.record(measurement);
        gate.require_mean("all", mean, |_| true);
        gate.close();
    }

    #[test]
    fn a_sound_measurement_passes_and_has_its_json_fields() {
        closed(90, passing(), 0.89);
        let json = serde_json::to_value(passing().judge(&card(90))).unwrap();
        let fields = ["gate", "card", "ms", "peer", "ratio", "passed", "rate"]
            .map(|field| json[field].to_string());
        assert_eq!(fields.join(" "), r#""gemm" "planted" 1.0 "cuBLAS" 0.9 true 400.0"#);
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
            (
                Measurement { peer: "f32", peer_ms: 1.9, floor: 2.0, ..passing() },
                "1.900 of f32 is under the floor of 2",
            ),
            (Measurement { peer_ms: f64::NAN, ..passing() }, "NaN of cuBLAS"),
        ];
        for (measurement, failure) in planted {
            assert!(panic_of(|| closed(90, measurement, 0.0)).contains(failure), "{failure}");
        }
        assert!(
            panic_of(|| closed(90, passing(), 0.95)).contains("geometric mean of all (1): 0.900")
        );
        assert!(panic_of(|| closed(61, passing(), 0.0)).contains("no ceiling is known"));
        assert!(panic_of(|| Gate::on(card(90)).close()).contains("measured nothing"));
    }
}
