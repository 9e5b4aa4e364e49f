//! What has run in this process, and what fell back.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use bf16_autotune::gemm::Candidate;
use bf16_kernels::attention::Engine;

use crate::installed::Installed;
use crate::{Error, Report};

static COUNTERS: LazyLock<Mutex<Report>> = LazyLock::new(Mutex::default);

pub(crate) fn counters() -> MutexGuard<'static, Report> {
    COUNTERS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn count_asked(op: &'static str) {
    counters().ops.entry(op).or_default().asked += 1;
}

pub(crate) fn count_ran(op: &'static str) {
    log::debug!("{op} ran");
    counters().ops.entry(op).or_default().ran += 1;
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

pub(crate) fn count_gemm(kernel: Candidate, in_fp8: bool, repacks: usize) {
    // Spelling a name takes a tenth of a launch's time.
    thread_local!(static NAMES: RefCell<HashMap<(Candidate, bool), String>> = RefCell::default());
    NAMES.with_borrow_mut(|names| {
        let spell = || format!("{kernel}{}", if in_fp8 { " in fp8" } else { "" });
        let name = names.entry((kernel, in_fp8)).or_insert_with(spell);
        let kernels = &mut counters().gemm_kernels;
        match kernels.get_mut(name) {
            Some(count) => *count += 1,
            None => drop(kernels.insert(name.clone(), 1)),
        }
    });
    count_repacks(repacks);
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

pub(crate) fn count_attention(engine: Engine, repacks: usize) {
    *counters().attention_kernels.entry(engine.name().into()).or_default() += 1;
    count_repacks(repacks);
}

fn count_repacks(repacks: usize) {
    let mut counters = counters();
    if repacks > 0 && counters.repacks == 0 {
        log::warn!(
            "repack: an operand is copied, as its rows are not contiguous and aligned to 16 bytes"
        );
    }
    counters.repacks += repacks as u64;
}

pub(crate) fn keep_faults(faults: Vec<Error>) {
    counters().faults.extend(faults.iter().map(Error::to_string));
}
