use backend_parity::gate::{Measurement, Work};
use backend_parity::timing::{repeated, time};
use burn::tensor::activation::softmax;
use serde_json::json;

use super::{arm, joined, random};
use crate::support::*;
use crate::twin::Twin;

/// A batch of logits over Llama 3's vocabulary.
const SHAPE: [usize; 2] = [16, 128_256];
const K: usize = 50;

/// The sum of the probabilities of a nucleus.
const NUCLEUS: f64 = 0.9;

fn nucleus_sample(logits: Tensor<2>) -> Tensor<2, Int> {
    let (sorted, tokens) = softmax(logits, 1).sort_descending_with_indices(1);
    let is_past = (sorted.clone().cumsum(1) - sorted.clone()).greater_elem(NUCLEUS);
    tokens.gather(1, sorted.mask_fill(is_past, 0.0).categorical(1))
}

#[test]
#[ignore = "a gate"]
fn row_sort() {
    arm(|gate| {
        let twin = Twin::start();
        let device = Options::default().mixed(true).strict(true).install(gpu()).unwrap();
        let x = random(SHAPE, &device);
        let mut sorted = download(x.clone());
        sorted.values.chunks_mut(SHAPE[1]).for_each(|row| row.sort_by(|a, b| b.total_cmp(a)));
        let verdict = |holds: bool| holds.then_some(()).ok_or("it is out of order".to_owned());
        let picks = |(values, indices): (Tensor<2>, Tensor<2, Int>)| {
            let expected = sorted.narrow(1, 0, values.dims()[1]);
            verdict(
                [values, x.clone().gather(1, indices)].map(download).iter().all(|x| *x == expected),
            )
        };
        // Of normal logits, the nucleus holds those above -0.28.
        let drawn = download(x.clone().gather(1, nucleus_sample(x.clone())));
        let (sort, top_k) =
            (|| x.clone().sort_descending_with_indices(1), || x.clone().topk_with_indices(K, 1));
        let cases: [(_, _, &dyn Fn() -> f64, _); 3] = [
            ("sort", picks(sort()), &repeated(&device, sort), json!(["sort", SHAPE[0], SHAPE[1]])),
            (
                "topk",
                picks(top_k()),
                &repeated(&device, top_k),
                json!(["top_k", K, SHAPE[0], SHAPE[1]]),
            ),
            (
                "top_p",
                verdict(drawn.values.iter().all(|&logit| logit > -0.35)),
                &repeated(&device, || nucleus_sample(x.clone())),
                json!(["top_p", NUCLEUS, SHAPE[0], SHAPE[1]]),
            ),
        ];
        for (name, check, ours, peer) in cases {
            let [time, theirs] = time([ours, &twin.side(peer)]);
            gate.record(Measurement {
                name: format!("row_sort/{name}/{}", joined(&SHAPE)),
                check,
                work: Work::Bytes((4 * SHAPE[0] * SHAPE[1]) as f64),
                time,
                kernel: "merge sort".into(),
                peer: "PyTorch eager",
                peer_ms: theirs.best,
                goal: 0.7,
            });
        }
    });
}
