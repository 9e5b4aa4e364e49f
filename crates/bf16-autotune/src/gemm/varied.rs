//! Products that have one size that keeps changing, as an expert's rows do.
//!
//! Each new range of that size would be tuned, and might need a new kernel, in the middle of a run.
//! So after a few sizes the rules choose, among a few kernels that are all compiled at once.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, PoisonError};

use bf16_kernels::gemm::{Gemm, Kernel};
use cubecl::prelude::Client;
use foldhash::{HashMap, HashSet};

use super::class::Traits;
use super::{Candidate, Field, device_name, is_empty};

/// A model of fixed shapes seldom uses one layout at more sizes than this.
const MOST_FIXED_SIZES: usize = 8;
/// Bounds the memory of a run in which several sizes change at once.
const MOST_LINES: usize = 1 << 14;

/// By the device's name.
static DEVICES: Mutex<BTreeMap<String, History>> = Mutex::new(BTreeMap::new());

/// The first values that one size of a product has had.
#[doc(hidden)]
#[derive(Default)]
pub struct SeenSizes(Vec<usize>);

impl SeenSizes {
    /// Notes `size`, and tells whether it is past those that a model of fixed shapes would have.
    pub fn is_varied_at(&mut self, size: usize) -> bool {
        let is_new = !self.0.contains(&size);
        if is_new && self.0.len() <= MOST_FIXED_SIZES {
            self.0.push(size);
        }
        self.varies() && !self.0[..MOST_FIXED_SIZES].contains(&size)
    }

    fn varies(&self) -> bool {
        self.0.len() > MOST_FIXED_SIZES
    }
}

#[derive(Default)]
struct History {
    /// By the traits with M, K or N left open.
    lines: HashMap<Traits, SeenSizes>,
    /// The forms whose kernels have been compiled for every size.
    compiled: HashSet<u64>,
    /// The families that have won a tuning, and so have passed its check on this driver.
    proven: HashSet<&'static str>,
}

/// A product whose size varies.
pub(super) struct Varied {
    /// A hash of its line, and of what it does besides multiplying.
    form: u64,
    /// The rules' choice.
    pub(super) kernel: Kernel,
    /// Whether all the kernels that its other sizes may get have been compiled.
    pub(super) is_compiled: bool,
    /// If not, it must still be tuned.
    pub(super) is_proven: bool,
    /// Whether its size was among the first, as decoding's is among prompts of many lengths.
    pub(super) is_early: bool,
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
            let (line, is_early) = history.meet(lines)?;
            let mut form = DefaultHasher::new();
            line.hash(&mut form);
            gemm.hash_extras(&mut form);
            let (form, kernel) = (
                form.finish(),
                Kernel::shortlist_among(staples(field), client, gemm).into_iter().next()?,
            );
            let (is_compiled, is_proven) =
                (history.compiled.contains(&form), history.proven.contains(kernel.family()));
            Some(Self { form, kernel, is_compiled, is_proven, is_early })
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
        with_history(client, |history| history.compiled.insert(self.form));
    }
}

impl History {
    /// The one of `lines` that has had too many sizes, and whether this size was among its first.
    fn meet(&mut self, lines: [(Traits, usize); 3]) -> Option<(Traits, bool)> {
        let varied = |known: &mut HashMap<Traits, SeenSizes>| {
            lines.iter().find_map(|(traits, size)| {
                let sizes = known.get_mut(traits).filter(|sizes| sizes.varies())?;
                Some((traits.clone(), !sizes.is_varied_at(*size)))
            })
        };
        if let Some(line) = varied(&mut self.lines) {
            return Some(line);
        }
        if self.lines.len() >= MOST_LINES {
            self.lines.retain(|_, sizes| sizes.varies());
        }
        for (traits, size) in &lines {
            self.lines.entry(traits.clone()).or_default().is_varied_at(*size);
        }
        varied(&mut self.lines)
    }
}
