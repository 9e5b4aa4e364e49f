//! The same training run here and in PyTorch.

use bf16_cli::corpus::Corpus;
use bf16_cli::curve;
use bf16_cli::gpt::GptConfig;

use crate::support::*;
use crate::training::{STEADY_RATE, train_at};
use crate::twin::Twin;

/// With `BF16_CURVES=FILE`, it also draws both curves.
#[test]
#[ignore = "needs a CUDA card, and PyTorch"]
fn after_200_steps_the_loss_is_within_one_percent_of_pytorch() {
    const STEPS: u64 = 200;
    let config = GptConfig { vocabulary: 256, context: 128, width: 256, heads: 4, layers: 4 };
    let [_, model] = twins(&device(), |device| config.init(device));
    let corpus = Corpus::open(None, config.context).unwrap();
    let batches = (0..STEPS).map(|step| {
        let (tokens, targets) = corpus.batch(16, 0, step, &Device::flex());
        [tokens.into_data(), targets.into_data()].map(|data| data.iter().collect::<Vec<i32>>())
    });
    let start = serde_json::json!({
        "shape": [config.vocabulary, config.context, config.width, config.layers],
        "rate": STEADY_RATE,
        "weights": flattened(&model, None).values,
        "batches": batches.collect::<Vec<_>>(),
    });
    let theirs: Vec<f32> = Twin::start().ask(&serde_json::json!(["follow", start]));
    let ours = train_at(STEADY_RATE, model, [16, config.context], STEPS).1;

    if let Some(path) = std::env::var_os("BF16_CURVES") {
        let curves = [("bf16-burn", &ours[..]), ("PyTorch, bf16 autocast", &theirs)];
        std::fs::write(path, curve::svg(&curves).unwrap()).unwrap();
    }
    let [end, their_end] = [&ours, &theirs].map(|losses| losses[180..].iter().sum::<f32>() / 20.0);
    println!("from {} to {end}, and PyTorch from {} to {their_end}", ours[0], theirs[0]);
    assert!((end / their_end - 1.0).abs() < 0.01 && end < 0.6 * ours[0]);
}
