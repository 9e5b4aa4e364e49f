use burn::nn::LinearConfig;
use burn::nn::loss::{MseLoss, Reduction};
use burn::optim::{AdamWConfig, GradientsParams};
use burn::prelude::*;
use burn::tensor::Distribution;

fn main() -> Result<(), bf16_burn::Error> {
    let device = bf16_burn::mixed(0)?; // was Device::cuda(0)
    let losses = train(&device.autodiff());
    println!("the loss went from {} to {}", losses[0], losses[losses.len() - 1]);
    println!("{}", bf16_burn::report());
    Ok(())
}

/// Teaches a layer to copy its input. It is plain Burn.
pub fn train(device: &Device) -> Vec<f32> {
    let mut layer = LinearConfig::new(32, 32).init(device);
    let mut optimizer = AdamWConfig::new().init();
    let mut losses = Vec::new();
    for _ in 0..60 {
        let x = Tensor::<2>::random([64, 32], Distribution::Normal(0.0, 1.0), device);
        let loss = MseLoss::new().forward(layer.forward(x.clone()), x, Reduction::Mean);
        let gradients = GradientsParams::from_grads(loss.backward(), &layer);
        layer = optimizer.step(3e-2, layer, gradients);
        losses.push(loss.into_scalar());
    }
    losses
}
