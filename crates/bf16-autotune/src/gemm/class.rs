//! The products that share one tuning.

use std::hash::{Hash, Hasher};

use bf16_kernels::expression::Fusion;
use bf16_kernels::gemm::{Gemm, KTree, Kernel, Major, Recipe};
use bf16_kernels::{Dtype, Error};
use cubecl::prelude::Client;
use cubecl::tune::AutotuneKey;
use serde::{Deserialize, Serialize};

use super::{Candidate, Field};
use crate::cublas;

/// Everything that decides whether a candidate applies.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Traits {
    dtypes: [Dtype; 2],
    /// Batches, M, K and N.
    sizes: [usize; 4],
    batch_rank: usize,
    majors: [Major; 2],
    aligned: [bool; 2],
    bias: bool,
    tree: Option<KTree>,
    fp8: Option<Recipe>,
    /// The defaults let a cache of an earlier release be read, and found stale, without a warning.
    #[serde(default)]
    window_axes: Option<usize>,
    #[serde(default)]
    scatters: bool,
    #[serde(default)]
    is_repeatable: bool,
    /// With an epilogue: its loads, its outputs, and whether it takes many instructions.
    #[serde(default)]
    epilogue: Option<(usize, usize, bool)>,
    field: Field,
    /// cuBLAS is in the field, but cannot read these operands.
    defies_cublas: bool,
}

impl Traits {
    pub(super) fn of(gemm: &Gemm, field: Field) -> Self {
        Self {
            dtypes: [gemm.dtype(), gemm.output_dtype()],
            sizes: [gemm.batches(), gemm.m(), gemm.k(), gemm.n()],
            batch_rank: gemm.batch_rank(),
            majors: gemm.majors(),
            aligned: gemm.aligned(),
            bias: gemm.has_bias(),
            tree: gemm.tree(),
            fp8: gemm.fp8(),
            window_axes: gemm.window_axes(),
            scatters: gemm.scatters(),
            is_repeatable: gemm.is_repeatable(),
            epilogue: gemm.fusion().map(|Fusion { map, .. }| {
                (map.graph.loads().count(), map.targets.len(), map.graph.is_costly())
            }),
            field,
            defies_cublas: field.cublas && cublas::operands(gemm).is_err(),
        }
    }

    /// For each of M, K and N, its value, and the traits of the bare product with 0 in its place.
    pub(super) fn with_each_size_open(&self) -> [(Self, usize); 3] {
        [1, 2, 3].map(|axis| {
            let dtypes = [self.dtypes[0]; 2];
            let mut open = Self { dtypes, bias: false, epilogue: None, ..self.clone() };
            let size = std::mem::take(&mut open.sizes[axis]);
            (open, size)
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Class {
    /// With sizes rounded up to powers of two.
    traits: Traits,
    /// The rules' first choice. It splits a range of sizes where the last wave of tiles does.
    favourite: usize,
    /// Their second, for a long product. One that wins by a hair may lose where the rules would not try it.
    #[serde(default)]
    runner_up: Option<usize>,
    #[serde(skip)]
    priorities: Priorities,
}

/// The order of trials for the product that first meets a class. It is no part of its identity.
#[derive(Clone, Debug, Default, Eq)]
struct Priorities(Vec<(Kernel, i8)>);

impl PartialEq for Priorities {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Hash for Priorities {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

/// The multiply-adds from which a few percent repay another tuning.
const LONG: f64 = 2e10;
const FIRST: i8 = 3;
const NEVER: i8 = -1;

impl Class {
    pub(super) fn of(client: &Client, gemm: &Gemm, field: Field) -> Result<Self, Error> {
        let shortlist = Kernel::shortlist_among(field.kernels(), client, gemm);
        let Some(&favourite) = shortlist.first() else {
            let refusal = field.kernels().find_map(|kernel| kernel.applies(client, gemm).err());
            return Err(refusal.expect("a field is never empty"));
        };
        let exact = Traits::of(gemm, field);
        let place = |own: Kernel| Kernel::all().position(|kernel| kernel == own);
        let is_long = exact.sizes.iter().map(|&size| size as f64).product::<f64>() >= LONG;
        Ok(Self {
            traits: Traits { sizes: exact.sizes.map(usize::next_power_of_two), ..exact },
            favourite: place(favourite).unwrap_or_default(),
            runner_up: shortlist.get(1).filter(|_| is_long).and_then(|&kernel| place(kernel)),
            priorities: Priorities::default(),
        })
    }

    /// Lower priorities are tried only when all of a higher one fail.
    pub(super) fn ranked(self, client: &Client, gemm: &Gemm) -> Self {
        let shortlist = Kernel::shortlist_among(self.traits.field.kernels(), client, gemm);
        let priority = |kernel: Kernel| match () {
            // One that does not apply says so at no cost, and is then counted with its reason.
            _ if shortlist.contains(&kernel) || kernel.applies(client, gemm).is_err() => FIRST,
            _ if kernel.family() == shortlist[0].family() => 2,
            // Families round their leaves differently.
            _ if gemm.is_repeatable() || kernel.rounds_operands() => NEVER,
            _ => i8::from(kernel != Kernel::PLAIN),
        };
        let priorities = Priorities(
            self.traits.field.kernels().map(|kernel| (kernel, priority(kernel))).collect(),
        );
        Self { priorities, ..self }
    }

    pub(super) fn priority(&self, candidate: Candidate) -> i8 {
        match candidate {
            Candidate::Cublas if self.traits.field.cublas => FIRST,
            Candidate::Cublas => NEVER,
            Candidate::Ours(kernel) => self
                .priorities
                .0
                .iter()
                .find(|entry| entry.0 == kernel)
                .map_or(NEVER, |entry| entry.1),
        }
    }
}

impl AutotuneKey for Class {}

impl std::fmt::Display for Class {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.traits.fmt(f)
    }
}

impl std::fmt::Display for Traits {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let ([dtype, out], [batches, m, k, n]) = (self.dtypes, self.sizes);
        let lhs = if self.majors[0] == Major::K { 'N' } else { 'T' };
        let rhs = if self.majors[1] == Major::K { 'T' } else { 'N' };
        write!(f, "{dtype} {lhs}{rhs} up to {m}x{k}x{n}")?;
        let notes = [
            (batches > 1).then(|| format!("up to {batches} batches")),
            (out != dtype).then(|| format!("{out} output")),
            self.window_axes.map(|axes| format!("windows of a {axes}-D convolution")),
            self.scatters.then(|| "strided output".into()),
            (self.is_repeatable && self.tree.is_none()).then(|| "K unsplit".into()),
            self.bias.then(|| "bias".into()),
            self.epilogue.map(|(loads, outputs, _)| {
                format!("an epilogue from {loads} tensors to {outputs}")
            }),
            self.aligned.contains(&false).then(|| "unaligned".into()),
            self.defies_cublas.then(|| "not for cuBLAS".into()),
            self.tree.map(|tree| tree.to_string()),
            self.fp8.map(|Recipe { formats, scaling }| {
                format!("K in pairs of {formats:?} by {scaling:?}")
            }),
        ];
        notes.into_iter().flatten().try_for_each(|note| write!(f, ", {note}"))
    }
}
