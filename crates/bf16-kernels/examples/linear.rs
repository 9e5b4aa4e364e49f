//! A Linear layer and its softmax on CubeCL alone, with no Burn and no patches.

use bf16_kernels::gemm::{Gemm, Kernel};
use bf16_kernels::{Dtype, Softmax, normal};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = cubecl::Device::cuda(0).or_else(|_| cubecl::Device::vulkan(Default::default()))?;
    let client = &device.client();
    let [x, weight, bias] = [(&[64, 96][..], 1), (&[96, 80], 2), (&[80], 3)]
        .map(|(shape, seed)| normal(client, shape, Dtype::Bf16, seed));

    let gemm = Gemm::new(x, weight)?.with_bias(bias)?;
    let kernel = Kernel::shortlist(client, &gemm)[0];
    let logits = kernel.launch(client, &gemm)?;
    let probabilities = Softmax::Plain.forward(client, &logits, 1)?.to_values(client)?;
    println!("{kernel}: the first row sums to {:.2}", probabilities[..80].iter().sum::<f32>());
    Ok(())
}
