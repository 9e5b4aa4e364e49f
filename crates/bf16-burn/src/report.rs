//! The counters, as text and as JSON.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

/// The calls of one operation on installed devices.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct OpCounts {
    /// All of them.
    pub asked: u64,
    /// Those whose kernels of ours were launched.
    pub ran: u64,
    /// Those that went to stock Burn, by reason.
    pub fallbacks: BTreeMap<&'static str, u64>,
}

/// What has run in this process. Print it, or take it as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// By operation. A backward pass has names of its own.
    pub ops: BTreeMap<&'static str, OpCounts>,
    /// Operations that became a view, or part of an elementwise kernel, by Burn's names for them.
    /// It is empty without the `fusion` feature, as is the next.
    pub fused: BTreeMap<String, u64>,
    /// Operations that ran stock kernels or an extension's, by name. Fallbacks end up here too.
    pub stock: BTreeMap<String, u64>,
    /// Attention and norms that were written in tensor ops, and ran as one kernel.
    pub recognised: BTreeMap<&'static str, u64>,
    /// Those that ran as they were written, by pattern and then by what stopped it.
    pub near_misses: BTreeMap<&'static str, BTreeMap<&'static str, u64>>,
    /// Matrix products, by the kernel that computed them.
    pub gemm_kernels: BTreeMap<String, u64>,
    /// Forward passes of attention, by the kernel that computed them.
    pub attention_kernels: BTreeMap<String, u64>,
    /// Operands that were copied because the copy engine could not read them in place.
    pub repacks: u64,
    /// Conversions of a tensor of more than one element to another float type. Autocast's are
    /// counted as the op `convert` instead. Under `mixed`, it is the launches that did nothing else.
    pub casts: u64,
    /// Integers that became floats of a half type that cannot hold them, such as 257 in bf16.
    pub rounded_integers: u64,
    /// bf16 elements that a forced `on-f16` mode rounded, as f16 could not hold them.
    pub rounded_to_f16: u64,
    /// Forward passes of Linear layers in FP8.
    pub fp8_layers: u64,
    /// Linear layers and products that stayed in the half type although FP8 is on, by reason.
    pub not_in_fp8: BTreeMap<&'static str, u64>,
    /// In deterministic mode, launches of stock kernels whose order of summation is tuned.
    pub unrepeatable_kernels: BTreeMap<String, u64>,
    /// Calls of Burn's `capture` that recorded nothing, by reason. Their replays call the closure.
    pub refused_captures: BTreeMap<&'static str, u64>,
    /// Steps of a [`CapturedStep`](crate::CapturedStep) or of a recorded `capture` that were replayed.
    /// Their ops are counted nowhere else.
    pub replayed_steps: u64,
    /// Those that ran as they are written, by reason.
    pub uncaptured_steps: BTreeMap<&'static str, u64>,
    /// Steps that a [`LossScaler`](crate::LossScaler) skipped.
    pub skipped_steps: u64,
    /// What went wrong on a device, such as an index out of range.
    pub faults: Vec<String>,
    /// Every autotune candidate's outcome, in Burn's tuners as well as ours.
    pub autotune: bf16_autotune::Summary,
}

impl Report {
    /// Calls of `op` that ran on our kernels.
    pub fn ran(&self, op: &str) -> u64 {
        self.ops.get(op).map_or(0, |counts| counts.ran)
    }

    /// Calls of any operation that went to stock Burn.
    pub fn fallbacks(&self) -> u64 {
        self.ops.values().flat_map(|counts| counts.fallbacks.values()).sum()
    }

    /// The report as one line of JSON, with the names of its fields.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("every key is a string")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "ops (ran/asked): {} fallbacks, {} repacks, {} casts",
            self.fallbacks(),
            self.repacks,
            self.casts
        )?;
        for (op, OpCounts { asked, ran, fallbacks }) in &self.ops {
            writeln!(f, "  {op:<26} {ran}/{asked}")?;
            for (reason, count) in fallbacks {
                writeln!(f, "    {count} fell back: {reason}")?;
            }
        }
        if !self.fused.is_empty() {
            writeln!(f, "{} ops became views or were fused", self.fused.values().sum::<u64>())?;
        }
        for (pattern, count) in &self.recognised {
            writeln!(f, "{count} were recognised as {pattern}")?;
        }
        for (pattern, reasons) in &self.near_misses {
            for (reason, count) in reasons {
                writeln!(f, "{count} nearly were {pattern}, and ran as written: {reason}")?;
            }
        }
        for (title, counts) in [
            ("stock ops", &self.stock),
            ("GEMM kernels", &self.gemm_kernels),
            ("attention kernels", &self.attention_kernels),
        ] {
            if !counts.is_empty() {
                writeln!(f, "{title}:")?;
            }
            counts.iter().try_for_each(|(name, count)| writeln!(f, "  {name:<26} {count}"))?;
        }
        if self.gemm_kernels.keys().any(|kernel| kernel.starts_with("on-f16")) {
            writeln!(
                f,
                "bf16 ran on f16 matrix units, and {} elements were rounded",
                self.rounded_to_f16
            )?;
        }
        if self.rounded_integers > 0 {
            writeln!(f, "{} integers were rounded by the half type", self.rounded_integers)?;
        }
        if self.fp8_layers > 0 {
            writeln!(f, "{} Linear layers ran in FP8", self.fp8_layers)?;
        }
        for (reason, count) in &self.not_in_fp8 {
            writeln!(f, "{count} did not run in FP8: {reason}")?;
        }
        for (kernel, count) in &self.unrepeatable_kernels {
            writeln!(f, "stock kernel {kernel} ran {count} times, and may not repeat its bits")?;
        }
        for (reason, count) in &self.refused_captures {
            writeln!(f, "{count} captures recorded nothing: {reason}")?;
        }
        if self.replayed_steps > 0 {
            writeln!(f, "{} captured steps were replayed", self.replayed_steps)?;
        }
        for (reason, count) in &self.uncaptured_steps {
            writeln!(f, "{count} captured steps called their closure: {reason}")?;
        }
        if self.skipped_steps > 0 {
            writeln!(f, "{} steps skipped for gradients that were not finite", self.skipped_steps)?;
        }
        self.faults.iter().try_for_each(|fault| writeln!(f, "fault: {fault}"))?;
        self.autotune.fmt(f)
    }
}
