//! Models as Burn's users write them. None may be changed to suit our kernels, and only the grouped
//! experts and the captured steps know of us. The Python files beside them hold their twins in PyTorch.

mod bert;
mod billion;
mod conv_norm;
pub mod data;
mod decode;
mod decoder;
pub mod dqn;
mod gpt;
mod job;
mod llama;
mod lora;
mod masks;
mod mnist;
mod mobilenet;
mod moe;
mod recurrent;
mod resnet;
mod textgen;
mod timing;
mod unet;
mod vit;

pub use self::job::{Compared, Job, Size, Steps};
pub use self::timing::Timing;
use burn::tensor::Device;

pub type Captured = fn(&Device) -> Steps<'static>;

pub struct Workload {
    pub name: &'static str,
    pub job: fn(Size) -> Box<dyn Job>,
    /// The ratio of PyTorch's best time to ours that the project aims for.
    pub goal: f64,
    /// For a step that waits for the host: the same as a `CapturedStep`, which the goal is then
    /// for, and the goal of the plain step against PyTorch eager.
    pub captured: Option<(Captured, f64)>,
    /// The most memory that it may reserve.
    pub most_gib: f64,
    /// The most passes of a steady step that only cast, as for a batch from the host.
    pub most_casts: u64,
    /// The least by which its loss must fall while it is timed.
    pub gain: Option<f32>,
    /// The largest relative errors of its gradients in bf16: at the median, and at worst.
    pub errors: [f64; 2],
}

const fn workload(
    name: &'static str,
    job: fn(Size) -> Box<dyn Job>,
    goal: f64,
    most_gib: f64,
) -> Workload {
    Workload {
        name,
        job,
        goal,
        captured: None,
        most_gib,
        most_casts: 0,
        gain: Some(1.0),
        errors: [0.025, 0.06],
    }
}

/// A rounding can send a token to another expert, and an expert may have only a few. The worst is
/// then off by 0.2 to 0.7, over four seeds. A gradient that is lost is off by 1.
const ROUTED: [f64; 2] = [0.03, 0.8];

const ALL: &[Workload] = &[
    workload("gpt2", |size| gpt::train(size, 16), 1.25, 6.5),
    workload("gpt2-batch1", |size| gpt::train(size, 1), 1.0, 3.1),
    workload("llama", billion::train, 1.0, 27.5),
    workload("llama-fused", llama::fused, 1.2, 4.5),
    workload("llama-scores", llama::scores, 1.1, 5.3),
    workload("llama-manual", llama::manual, 1.0, 5.3),
    workload("textgen", textgen::train, 1.05, 6.5),
    Workload { gain: Some(0.0), ..workload("bert", bert::encoder, 1.1, 3.9) },
    workload("long", masks::long, 1.1, 5.3),
    workload("window", masks::window, 1.0, 5.3),
    workload("head256", masks::head256, 0.95, 10.0),
    Workload {
        gain: None,
        ..workload("decode-1", |size| decode::generate(size, 1, false), 0.6, 2.5)
    },
    Workload {
        gain: None,
        ..workload("decode-16-fused", |size| decode::generate(size, 16, true), 0.6, 4.1)
    },
    workload("lora", |size| lora::built_in(size, false), 1.1, 14.2),
    workload("lora-checkpoint", |size| lora::built_in(size, true), 1.0, 14.2),
    // Inside a checkpoint, the 112 frozen matrices keep no half copy, so each step rounds them.
    Workload { most_casts: 112, ..workload("lora-recompute", lora::recomputed, 1.1, 7.5) },
    Workload {
        errors: ROUTED,
        ..workload("moe", |size| moe::train(size, moe::Routing::Masks), 1.5, 9.3)
    },
    Workload {
        errors: ROUTED,
        ..workload("moe-sorted", |size| moe::train(size, moe::Routing::Sorted), 0.7, 9.2)
    },
    Workload {
        errors: ROUTED,
        ..workload("moe-grouped", |size| moe::train(size, moe::Routing::Grouped), 1.0, 9.2)
    },
    // PyTorch in bf16 is off by up to 0.15 at the median and 0.23 at worst, over five seeds.
    Workload {
        most_casts: 1,
        errors: [0.2, 0.35],
        ..workload("resnet18", resnet::resnet18, 0.95, 1.85)
    },
    Workload {
        most_casts: 1,
        errors: [0.3, 0.45],
        ..workload("resnet50", resnet::resnet50, 0.95, 6.1)
    },
    Workload {
        gain: Some(0.3),
        errors: [0.3, 0.45],
        ..workload("mobilenet", mobilenet::train, 0.85, 3.8)
    },
    Workload {
        gain: Some(0.1),
        most_casts: 17,
        errors: [0.035, 0.08],
        ..workload("unet", unet::train, 0.85, 2.5)
    },
    workload("vit", vit::train, 1.2, 7.8),
    Workload { most_casts: 2, ..workload("lstm", recurrent::lstm, 0.8, 0.45) },
    Workload { most_casts: 2, ..workload("gru", recurrent::gru, 0.8, 0.45) },
    // Its projection keeps positions of up to 50 in bf16, which are a quarter apart. Without
    // fusion each op rounds, as in PyTorch, which is off by up to 0.08 and 0.13 over eight seeds.
    // A run that tunes reserves 0.12 GiB more, to empty L2 between samples.
    Workload {
        captured: Some((dqn::captured, 2.2)),
        most_casts: 3,
        errors: if cfg!(feature = "fusion") { [0.04, 0.12] } else { [0.08, 0.18] },
        ..workload("dqn", dqn::train, 0.9, 0.15)
    },
    // PyTorch in bf16 is off by up to 0.1 at the median and 0.19 at worst, over eight seeds.
    Workload {
        captured: Some((mnist::captured, 1.8)),
        errors: [0.15, 0.25],
        ..workload("mnist-cnn", mnist::train, 0.9, 0.16)
    },
];

/// The workload whose gate is `step_` and `name`.
pub fn named(name: &str) -> &'static Workload {
    let names: Vec<_> = ALL.iter().map(|workload| workload.name.replace('-', "_")).collect();
    let place = names.iter().position(|known| known == name);
    &ALL[place.unwrap_or_else(|| panic!("no workload is named {name}: use one of {names:?}"))]
}
