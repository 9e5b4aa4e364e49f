//! Text from a trained model.

use bf16_cli::gpt::{Gpt, LanguageModel};
use burn::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const TEMPERATURE: f64 = 0.7;
const LONGEST_WINDOW: usize = 64;

/// `length` bytes that continue the start of `corpus`, made safe to print.
pub fn sample(model: &Gpt, context: usize, corpus: &[u8], length: usize, seed: u64) -> String {
    let (window, device) = (context.min(LONGEST_WINDOW), &model.devices()[0]);
    let (mut text, mut random) =
        (corpus[..window].to_vec(), Xoshiro256PlusPlus::seed_from_u64(seed));
    for _ in 0..length {
        let tokens: Vec<i32> =
            text[text.len() - window..].iter().map(|&byte| byte.into()).collect();
        let logits = model.logits(Tensor::from_data(TensorData::new(tokens, [1, window]), device));
        let logits = logits.slice([window - 1..window, 0..256]).into_data();
        // The largest of the logits plus Gumbel noise is a draw from their softmax.
        let noisy = logits
            .iter::<f64>()
            .map(|logit| logit / TEMPERATURE - (-random.random::<f64>().ln()).ln());
        text.push(
            noisy.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(byte, _)| byte as u8),
        );
    }
    printable(&text[window..])
}

/// A model can emit any byte, and a terminal would obey some.
fn printable(bytes: &[u8]) -> String {
    let shown = |c: char| {
        if c.is_control() && !"\n\t".contains(c) {
            c.escape_default().collect()
        } else {
            String::from(c)
        }
    };
    String::from_utf8_lossy(bytes).replace("\r\n", "\n").chars().map(shown).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_bytes_are_shown_and_not_obeyed() {
        assert_eq!(
            super::printable(b"a\x1b[2J\r\n\xc3\xa9\xff\r"),
            "a\\u{1b}[2J\n\u{e9}\u{fffd}\\r"
        );
    }
}
