//! What an engine has run since its counts were last taken.

use std::sync::Arc;

use foldhash::HashMap;

/// The target of the log lines, which belong to the crate that users know.
pub(crate) const LOG: &str = "bf16_burn::counters";

#[derive(Debug, Default)]
pub struct Counts {
    /// By operation: the calls, and those that our kernels took.
    pub ops: HashMap<&'static str, [u64; 2]>,
    /// Calls that became a view, or part of an expression.
    pub fused: HashMap<String, u64>,
    /// Calls that ran another crate's kernels.
    pub stock: HashMap<String, u64>,
    pub gemm_kernels: HashMap<Arc<str>, u64>,
    pub attention_kernels: HashMap<&'static str, u64>,
    pub repacks: u64,
    /// Under mixed precision, the launches that only changed the type of a tensor.
    pub casts: u64,
}

/// What each launch of a prepared operation adds to the counts.
#[derive(Debug, Default)]
pub(crate) struct Notes {
    pub(crate) gemm_kernels: Vec<Arc<str>>,
    pub(crate) attention_kernel: Option<&'static str>,
    pub(crate) repacks: usize,
}

impl Counts {
    /// Counts a call of `op`, which our kernels took if `ran`.
    pub fn add_op(&mut self, op: &'static str, ran: bool) {
        if ran {
            log::debug!(target: LOG, "{op} ran");
        }
        let [all, taken] = self.ops.entry(op).or_default();
        (*all, *taken) = (*all + 1, *taken + u64::from(ran));
    }

    pub fn add_fused(&mut self, name: &str) {
        add(&mut self.fused, name);
    }

    pub(crate) fn add_stock(&mut self, name: &str) {
        add(&mut self.stock, name);
    }

    pub(crate) fn add_notes(&mut self, notes: &Notes) {
        for kernel in &notes.gemm_kernels {
            *self.gemm_kernels.entry(kernel.clone()).or_default() += 1;
        }
        if let Some(kernel) = notes.attention_kernel {
            *self.attention_kernels.entry(kernel).or_default() += 1;
        }
        self.repacks += notes.repacks as u64;
    }
}

/// It allocates only for a new name.
fn add(counts: &mut HashMap<String, u64>, name: &str) {
    match counts.get_mut(name) {
        Some(count) => *count += 1,
        None => drop(counts.insert(name.into(), 1)),
    }
}
