//! Raises the gates' floors to what the recorded figures support.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::chart::lines_of;
use crate::shell::root;

const FILE: &str = "tests/parity/gates/floors.json";
/// The share of a ratio that is left after the noise of a card at its power limit.
const STEADY: f64 = 0.87;
/// What a slow host may add to one of our iterations. It decides the floors of short ops.
const SLOW_HOST_MS: f64 = 0.025;

/// A gate's worst line decides, as one slow batch of the peer's would set a floor too high.
fn raised(mut floors: BTreeMap<String, f64>, lines: &[Value]) -> Option<BTreeMap<String, f64>> {
    let mut worst = BTreeMap::new();
    for line in lines {
        let ratio = STEADY * line["peer_ms"].as_f64()? / (line["ms"].as_f64()? + SLOW_HOST_MS);
        let least = worst.entry(line["gate"].as_str()?).or_insert(ratio);
        *least = ratio.min(*least);
    }
    for (gate, ratio) in worst {
        let floor = floors.entry(gate.into()).or_default();
        *floor = floor.max((ratio * 100.0).floor() / 100.0);
    }
    Some(floors)
}

pub fn raise() -> Result<()> {
    let path = root().join(FILE);
    let floors = serde_json::from_slice(&std::fs::read(&path).context(FILE)?).context(FILE)?;
    let floors = raised(floors, &lines_of("docs/gates.jsonl")?)
        .context("a line of docs/gates.jsonl lacks `gate`, `ms` or `peer_ms`")?;
    Ok(std::fs::write(path, serde_json::to_string_pretty(&floors)? + "\n")?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn floors_rise_to_the_worst_run_with_room_for_a_slow_host_and_never_fall() {
        let floors = [("faster", 0.5), ("slower", 0.8), ("not run", 0.7)];
        let lines = [
            ("faster", 10.0, 12.0),
            ("faster", 10.0, 10.0),
            ("slower", 20.0, 10.0),
            ("short", 0.025, 0.025),
        ]
        .map(|(gate, ms, peer_ms)| json!({ "gate": gate, "ms": ms, "peer_ms": peer_ms }));
        let floors = raised(floors.map(|(gate, floor)| (gate.into(), floor)).into(), &lines);
        let expected = json!({ "faster": 0.86, "slower": 0.8, "not run": 0.7, "short": 0.43 });
        assert_eq!(json!(floors), expected);
    }
}
