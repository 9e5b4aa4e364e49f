//! Trains one Q-network in bf16 on a CUDA card and in f32 on the CPU, from the same weights.

mod model;

use burn::prelude::*;

use self::model::QNetwork;

fn main() -> Result<(), bf16_burn::Error> {
    let devices = [("f32", Device::flex()), ("bf16", bf16_burn::mixed(0)?)];
    let weights = QNetwork::new(&Device::flex()).into_record();
    for (name, device) in devices {
        let losses = QNetwork::new(&device.autodiff()).load_record(weights.clone()).train(400);
        println!(
            "{name}: the loss goes from {:.4} to {:.4}",
            losses[0],
            losses[380..].iter().sum::<f32>() / 20.0
        );
    }
    println!("{}", bf16_burn::report());
    Ok(())
}
