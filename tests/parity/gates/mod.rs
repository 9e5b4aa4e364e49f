//! `cargo test --release -p backend-parity -- --ignored`, or name an arm after `--ignored`.

mod attention;
mod convolution;
mod elementwise;
mod formats;
mod gemm;
mod host;
mod row;
mod sort;
mod step;

use std::process::Stdio;
use std::sync::{Mutex, PoisonError};

use backend_parity::gate::Gate;
use bf16_reference::process::{again, role};
use burn::tensor::Distribution;

use crate::support::*;

/// Runs the calling test's `body` in a process of its own, with the card to itself.
fn arm(body: impl FnOnce(&mut Gate)) {
    static CARD: Mutex<()> = Mutex::new(());
    if role().is_none() {
        let _turn = CARD.lock().unwrap_or_else(PoisonError::into_inner);
        let status =
            again("arm").stdout(Stdio::inherit()).stderr(Stdio::inherit()).status().unwrap();
        return assert!(status.success(), "the arm failed, as its output above says");
    }
    install_logger();
    let mut gate = Gate::open();
    body(&mut gate);
    gate.close();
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
