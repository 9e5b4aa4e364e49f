//! `cargo test --release -p backend-parity -- --ignored`, or name an arm after `--ignored`.

mod attention;
mod formats;
mod gemm;
mod row;
mod step;

use std::collections::HashMap;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use backend_parity::gate::Gate;
use bf16_reference::process::{again, role};
use burn::tensor::Distribution;

use crate::support::*;

/// The figures of PyTorch's twin, by name.
type Twin = HashMap<String, serde_json::Value>;

/// Runs the calling test's `body` in a process of its own, with the card to itself. PyTorch runs
/// the `suites` of its twin first.
fn arm(suites: &[&str], body: impl FnOnce(&mut Gate, Twin)) {
    static CARD: Mutex<()> = Mutex::new(());
    if role().is_none() {
        let _turn = CARD.lock().unwrap_or_else(PoisonError::into_inner);
        let status =
            again("arm").stdout(Stdio::inherit()).stderr(Stdio::inherit()).status().unwrap();
        return assert!(status.success(), "the arm failed, as its output above says");
    }
    install_logger();
    let has_card = bf16_autotune::toolkit::driver(0).is_ok();
    let twin = if has_card && !suites.is_empty() { twin(suites, "") } else { Twin::new() };
    let mut gate = Gate::open();
    body(&mut gate, twin);
    gate.close();
}

/// Runs `suites` of benches/torch_twin.py, which may read `input`.
pub fn twin(suites: &[&str], input: &str) -> Twin {
    // torch.compile reads the source of what it compiles, so it must be a file.
    let script = tempfile::NamedTempFile::with_suffix(".py").unwrap();
    std::fs::write(&script, include_str!("../../../benches/torch_twin.py")).unwrap();
    let stdin = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&stdin, input).unwrap();
    let mut python = Command::new("python3");
    python.arg(script.path()).args(suites).stdin(stdin.reopen().unwrap());
    let output = python.stderr(Stdio::inherit()).output();
    let output = output
        .ok()
        .filter(|output| output.status.success())
        .expect("this gate's peer needs python3, with PyTorch for CUDA");
    let lines = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<serde_json::Value>()
        .map(Result::unwrap);
    lines.map(|line| (line["name"].as_str().unwrap().into(), line)).collect()
}

fn random<const D: usize>(shape: [usize; D], device: &Device) -> Tensor<D> {
    Tensor::random(shape, Distribution::Normal(0.0, 1.0), device)
}

/// Some of the positions along `dim`, spread from the first to the last.
fn sampled<const D: usize>(tensor: Tensor<D>, dim: usize, count: usize) -> Tensor<D> {
    let positions =
        Array::from_fn(&[count], |at| (at[0] * (tensor.dims()[dim] - 1) / (count - 1)) as f64);
    tensor.clone().inner().select(dim, indices(&positions, &tensor.device().inner()))
}

fn joined(sizes: &[usize]) -> String {
    sizes.iter().map(usize::to_string).collect::<Vec<_>>().join("x")
}
