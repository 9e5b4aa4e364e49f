//! Products that have one size that keeps changing, as an expert's rows do.
//!
//! Each new range of that size would be tuned, and might need a new kernel, in the middle of a run.
//! So after a few sizes the rules choose, among a few kernels that are all compiled at once.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Mutex, PoisonError};

use bf16_kernels::gemm::{Gemm, Kernel};
use cubecl::prelude::Client;

use super::class::Traits;
use super::{Candidate, Field, device_name, is_empty};

/// A model of fixed shapes seldom uses one layout at more sizes than this.
const MOST_TUNED_SIZES: usize = 8;
/// Bounds the memory of a run in which several sizes change at once.
const MOST_LINES: usize = 1 << 14;

/// By the device's name.
static DEVICES: Mutex<BTreeMap<String, History>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct History {
    /// By the traits with M, K or N left open, the values that it has had.
    lines: HashMap<Traits, Line>,
    /// The families that have won a tuning, and so have passed its check on this driver.
    proven: HashSet<&'static str>,
}

#[derive(Default)]
struct Line {
    sizes: Vec<usize>,
    is_compiled: bool,
}

/// A product whose size varies.
pub(super) struct Varied {
    line: Traits,
    /// The rules' choice.
    pub(super) kernel: Kernel,
    /// Whether all the kernels that its other sizes may get have been compiled.
    pub(super) is_compiled: bool,
    /// If not, it must still be tuned.
    pub(super) is_proven: bool,
}

fn with_history<T>(client: &Client, visit: impl FnOnce(&mut History) -> T) -> T {
    let mut devices = DEVICES.lock().unwrap_or_else(PoisonError::into_inner);
    visit(devices.entry(device_name(client)).or_default())
}

pub(super) fn note_winner(client: &Client, winner: Candidate) {
    if let Candidate::Ours(kernel) = winner {
        with_history(client, |history| history.proven.insert(kernel.family()));
    }
}

/// Those of `field` that stand in for all its kernels.
fn staples(field: Field) -> impl Iterator<Item = Kernel> {
    let is_forced = field.kernels().nth(1).is_none();
    field.kernels().filter(move |kernel| is_forced || kernel.is_staple())
}

impl Varied {
    /// Notes the sizes of `gemm`. Only the tuner can tell whether cuBLAS is faster.
    pub(super) fn of(client: &Client, gemm: &Gemm, field: Field) -> Option<Self> {
        if field.cublas || is_empty(gemm) {
            return None;
        }
        let lines = Traits::of(gemm, field).with_each_size_open();
        with_history(client, |history| {
            let (line, is_compiled) = history.meet(lines)?;
            let kernel = *Kernel::shortlist_among(staples(field), client, gemm).first()?;
            let is_proven = history.proven.contains(kernel.family());
            Some(Self { line, kernel, is_compiled, is_proven })
        })
    }

    /// Launches each kernel that it may get at another size, with K whole and split.
    pub(super) fn rehearse(&self, client: &Client, trial: &Gemm, field: Field) {
        let splits = [1, 2].map(|splits| match trial.is_repeatable() {
            true => trial.clone(),
            false => trial.clone().with_splits(splits),
        });
        for kernel in staples(field).filter(|kernel| kernel.family() == self.kernel.family()) {
            // One that does not apply is never chosen.
            splits.iter().for_each(|trial| drop(kernel.launch(client, trial)));
        }
        with_history(client, |history| {
            history.lines.entry(self.line.clone()).or_default().is_compiled = true;
        });
    }
}

impl History {
    /// The one of `lines` that has had too many sizes, and whether its kernels are compiled.
    fn meet(&mut self, lines: [(Traits, usize); 3]) -> Option<(Traits, bool)> {
        let is_varied = |line: &Line| line.sizes.len() > MOST_TUNED_SIZES;
        let found = |known: &HashMap<_, _>| {
            lines.iter().find_map(|(traits, _)| {
                let line: &Line = known.get(traits).filter(|&line| is_varied(line))?;
                Some((traits.clone(), line.is_compiled))
            })
        };
        if let Some(varied) = found(&self.lines) {
            return Some(varied);
        }
        if self.lines.len() >= MOST_LINES {
            self.lines.retain(|_, line| is_varied(line));
        }
        for (traits, size) in &lines {
            let sizes = &mut self.lines.entry(traits.clone()).or_default().sizes;
            sizes.extend((!sizes.contains(size)).then_some(size));
        }
        found(&self.lines)
    }
}
