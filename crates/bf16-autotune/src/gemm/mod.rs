//! The tuned GEMM: rules shortlist a few kernels, and the fastest correct one is kept.

mod class;
mod varied;

use std::sync::atomic::{AtomicU32, Ordering};

use bf16_kernels::gemm::{Gemm, Kernel, Tally};
use bf16_kernels::{Dtype, Error, View, normal};
use cubecl::prelude::Client;
use cubecl::tune::{LocalTuner, Tunable, TunableSet, TuneGroup};

use self::class::Class;
#[doc(hidden)]
pub use self::varied::SeenSizes;
use self::varied::Varied;
use crate::cublas::{self, Reduction};
use crate::{Card, Precision};

/// The name under which the GEMM's tunings are reported.
pub const TUNER_NAME: &str = "bf16-gemm";

static TUNER: LocalTuner<Class, String> = LocalTuner::new(TUNER_NAME);

/// Something that can compute a [`Gemm`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Candidate {
    /// One of our kernels.
    Ours(Kernel),
    /// NVIDIA's library.
    Cublas,
}

impl Candidate {
    fn all() -> impl Iterator<Item = Self> {
        Kernel::all().map(Self::Ours).chain([Self::Cublas])
    }

    #[doc(hidden)]
    pub fn launch(self, client: &Client, gemm: &Gemm) -> Result<View, Error> {
        match self {
            Self::Ours(kernel) => kernel.launch(client, gemm),
            Self::Cublas => cublas::launch(client, gemm, Reduction::F32),
        }
    }
}

impl std::fmt::Display for Candidate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Ours(kernel) => kernel.fmt(f),
            Self::Cublas => f.pad("cublas"),
        }
    }
}

/// Which candidates may compete. By default, all our kernels.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Field {
    /// A bit for each of [`Kernel::all`].
    barred: u64,
    cublas: bool,
}

impl Field {
    /// Only the kernel or the family of kernels that is called `name`.
    pub fn only(self, name: &str) -> Result<Self, Error> {
        if Kernel::all().all(|kernel| kernel.family() != name) {
            name.parse::<Kernel>()?;
        }
        let others = Kernel::all()
            .enumerate()
            .filter(|(_, kernel)| kernel.family() != name && kernel.to_string() != name);
        Ok(Self { barred: others.map(|(index, _)| 1 << index).sum(), ..self })
    }

    /// With or without cuBLAS beside our kernels.
    pub fn with_cublas(self, cublas: bool) -> Self {
        Self { cublas, ..self }
    }

    /// Those of our kernels that may compete.
    pub fn kernels(self) -> impl Iterator<Item = Kernel> {
        Kernel::all()
            .enumerate()
            .filter(move |(index, _)| self.barred >> index & 1 == 0)
            .map(|(_, kernel)| kernel)
    }
}

#[derive(Clone)]
struct Problem {
    client: Client,
    gemm: Gemm,
    class: Class,
}

/// Queues `gemm` on the best of `field`, tuning first if its class of problem is new. Returns
/// [`Error::DoesNotApply`] if none of the field can compute it.
///
/// # Panics
/// If every candidate fails, if one poisons the device, or if one fails in strict mode.
pub fn launch(client: &Client, gemm: &Gemm, field: Field) -> Result<(View, Candidate), Error> {
    let winner = match winner(client, gemm, field)? {
        Some(winner) => winner,
        None => tune(Class::of(client, gemm, field)?, client, gemm),
    };
    Ok((winner.launch(client, gemm)?, winner))
}

/// What is to compute `gemm` in a model, after tuning if that is due. Unlike [`launch`], it stops
/// tuning a product whose size keeps changing.
#[doc(hidden)]
pub fn choose(client: &Client, gemm: &Gemm, field: Field) -> Result<Candidate, Error> {
    let settled = settled(client, gemm, field, Varied::of(client, gemm, field))?;
    settled.map_or_else(|| Ok(tune(Class::of(client, gemm, field)?, client, gemm)), Ok)
}

/// The same, or `None` where it would tune or needs a [rehearsal](rehearse).
#[doc(hidden)]
pub fn known(client: &Client, gemm: &Gemm, field: Field) -> Result<Option<Candidate>, Error> {
    match Varied::of(client, gemm, field) {
        Some(Varied { is_compiled: false, .. }) => Ok(None),
        varied => settled(client, gemm, field, varied),
    }
}

/// The choice that needs no tuning, if there is one.
fn settled(
    client: &Client,
    gemm: &Gemm,
    field: Field,
    varied: Option<Varied>,
) -> Result<Option<Candidate>, Error> {
    let Some(Varied { is_proven: true, is_early, kernel, .. }) = varied else {
        return winner(client, gemm, field);
    };
    let tuned = if is_early { winner(client, gemm, field)? } else { None };
    Ok(tuned.or(Some(Candidate::Ours(kernel))))
}

/// That of its class, if that has been tuned.
fn winner(client: &Client, gemm: &Gemm, field: Field) -> Result<Option<Candidate>, Error> {
    if is_empty(gemm) {
        return Ok(Some(Candidate::Ours(Kernel::PLAIN)));
    }
    let (class, device) = (Class::of(client, gemm, field)?, device_name(client));
    let winner = TUNER.fastest_identity(&device, &TUNER.init(&device, candidates), &class);
    Ok(winner.inspect(|&winner| varied::note_winner(client, winner)))
}

fn is_empty(gemm: &Gemm) -> bool {
    [gemm.batches(), gemm.m(), gemm.k(), gemm.n()].contains(&0)
}

/// Launches what tuning `gemm` would, and returns a kernel that can stand in for the winner. On a
/// client that only records, it tells which kernels to compile ahead.
#[doc(hidden)]
pub fn rehearse(client: &Client, gemm: &Gemm, field: Field) -> Result<Kernel, Error> {
    let trial = gemm.with_random_operands(client, 0);
    if let Some(varied) = Varied::of(client, gemm, field) {
        varied.rehearse(client, &trial, field);
        return Ok(varied.kernel);
    }
    let shortlist = Kernel::shortlist_among(field.kernels(), client, gemm);
    for kernel in &shortlist {
        // It fails at its read.
        trial.spot_check(client, &kernel.launch(client, &trial)?).ok();
    }
    occupy(client);
    Ok(shortlist[0])
}

fn device_name(client: &Client) -> String {
    let identity = &client.properties().identity;
    format!("{} {}", identity.name, identity.fingerprint)
}

fn tune(class: Class, client: &Client, gemm: &Gemm) -> Candidate {
    let device = device_name(client);
    let candidates = TUNER.init(&device, candidates);
    // A thread that met a tuning in progress would run an unchecked candidate, so they queue.
    static ONE_TUNING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let problem = Problem {
        client: client.clone(),
        // The tuner runs its winner once, which must not count as the caller's product.
        gemm: gemm.clone().with_tally(Tally::new(client)),
        class: class.clone().ranked(client, gemm),
    };
    let tuned = client.exclusive(|| {
        let _turn = ONE_TUNING.lock();
        TUNER.execute(&device, client, candidates.clone(), problem)
    });
    tuned.unwrap_or_else(|error| panic!("tuning {class} failed: {error}"));
    let winner = TUNER.fastest_identity(&device, &candidates, &class);
    let winner = winner.expect("the tuner has settled the class");
    varied::note_winner(client, winner);
    winner
}

fn candidates() -> TunableSet<Class, Problem, (), Candidate> {
    let everyone = TuneGroup::new("gemm", |_: &Class| 1);
    let set = TunableSet::new(
        |problem: &Problem| problem.class.clone(),
        |_: &Class, problem: &Problem| problem.afresh(),
    );
    let evict = |_: &Class, problem: &Problem| {
        occupy(&problem.client);
        Ok::<(), String>(())
    };
    Candidate::all().fold(
        set.with_revision(bf16_kernels::REVISION).with_eviction(std::sync::Arc::new(evict)),
        |set, candidate| {
            let run = move |problem: Problem| {
                candidate
                    .launch(&problem.client, &problem.gemm)
                    .map(drop)
                    .map_err(|e| e.to_string())
            };
            let tunable = Tunable::identified(candidate, run)
                .checked(move |problem: Problem| {
                    // New data, or a result left in reused memory would pass for this one's.
                    let Problem { client, gemm, .. } = problem.afresh();
                    let out =
                        candidate.launch(&client, &gemm).map_err(|error| error.to_string())?;
                    gemm.spot_check(&client, &out)
                })
                .no_faster_than(|Problem { client, gemm, .. }| {
                    let flops = [2, gemm.batches(), gemm.m(), gemm.k(), gemm.n()]
                        .iter()
                        .map(|&n| n as f64)
                        .product();
                    Card::of(&client)
                        .map(|card| card.least_time(flops, Precision::Half))
                        .unwrap_or_default()
                });
            set.with(tunable.group(&everyone, move |class| class.priority(candidate)))
        },
    )
}

/// Runs before each sample. It empties L2, and keeps the card busy while the host prepares the
/// launch, whose cost would otherwise drown a short kernel's time.
fn occupy(client: &Client) {
    if client.name() == "cuda" {
        (0..4).for_each(|seed| drop(normal(client, &[1 << 25], Dtype::Bf16, seed)));
    }
}

impl Problem {
    fn afresh(&self) -> Self {
        static SEED: AtomicU32 = AtomicU32::new(0);
        let gemm =
            self.gemm.with_random_operands(&self.client, SEED.fetch_add(1, Ordering::Relaxed));
        Self { gemm, ..self.clone() }
    }
}
