//! What has run in this process, and what fell back. Each engine counts its own launches.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use bf16_engine::Counts;

use crate::installed::Installed;
use crate::report::Report;

/// A captured step calls its closure now and then, which is no news before it has this many times.
const OFTEN: u64 = 100;

static COUNTERS: LazyLock<Mutex<Report>> = LazyLock::new(Mutex::default);

pub(crate) fn counters() -> MutexGuard<'static, Report> {
    COUNTERS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn add_engine_counts(counts: Counts) {
    let Counts { ops, fused, stock, gemm_kernels, attention_kernels, repacks, casts } = counts;
    let mut report = counters();
    for (op, [asked, ran]) in ops {
        let counts = report.ops.entry(op).or_default();
        (counts.asked, counts.ran) = (counts.asked + asked, counts.ran + ran);
    }
    add(&mut report.fused, fused);
    add(&mut report.stock, stock);
    add(
        &mut report.gemm_kernels,
        gemm_kernels.into_iter().map(|(name, count)| (name.to_string(), count)),
    );
    add(&mut report.attention_kernels, attention_kernels);
    report.repacks += repacks;
    report.casts += casts;
}

fn add<K: Ord>(
    totals: &mut BTreeMap<K, u64>,
    counts: impl IntoIterator<Item = (impl Into<K>, u64)>,
) {
    counts.into_iter().for_each(|(key, count)| *totals.entry(key.into()).or_default() += count);
}

/// Counts a call of `op` that goes to stock Burn, and logs the first for each reason.
///
/// # Panics
/// In strict mode.
pub(crate) fn count_fallback(installed: &Installed, op: &'static str, reason: &'static str) {
    assert!(
        !installed.options.strict,
        "{op} would fall back to stock Burn: {reason}. Change the call, or turn strict mode off"
    );
    let mut counters = counters();
    let counts = counters.ops.entry(op).or_default();
    counts.asked += 1;
    let count = counts.fallbacks.entry(reason).or_default();
    *count += 1;
    if *count == 1 {
        log::warn!("fallback: {op} runs on stock Burn: {reason}");
    }
}

pub(crate) fn count_recognised(pattern: &'static str) {
    *counters().recognised.entry(pattern).or_default() += 1;
}

pub(crate) fn count_near_miss(pattern: &'static str, reason: &'static str) {
    let mut counters = counters();
    let count = counters.near_misses.entry(pattern).or_default().entry(reason).or_default();
    *count += 1;
    if *count == 1 {
        log::info!("near miss: {pattern} runs as it is written: {reason}");
    }
}

pub(crate) fn count_not_in_fp8(reason: &'static str) {
    let mut counters = counters();
    let count = counters.not_in_fp8.entry(reason).or_default();
    *count += 1;
    if *count == 1 {
        log::warn!("fp8: a Linear layer stays in the half type: {reason}");
    }
}

pub(crate) fn count_refused_capture(reason: &'static str) {
    let mut counters = counters();
    let count = counters.refused_captures.entry(reason).or_default();
    *count += 1;
    if *count == 1 {
        log::warn!("capture: nothing is recorded, and each replay calls the closure: {reason}");
    }
}

/// Counts a captured step: a replay, or one that called its closure for `reason`.
pub(crate) fn count_step(reason: Option<&'static str>) {
    let mut counters = counters();
    let Some(reason) = reason else { return counters.replayed_steps += 1 };
    let count = counters.uncaptured_steps.entry(reason).or_default();
    *count += 1;
    if *count == OFTEN {
        log::warn!("capture: {OFTEN} steps have called their closure: {reason}");
    }
}
