//! One token at a time, through a cache of keys and values.

use burn::tensor::activation::softmax;

use crate::support::*;

const LENGTH: usize = 300;

/// Takes a cache, the new positions and the first one's number. It returns all positions so far.
type Update = fn(&mut Option<Tensor<4>>, Tensor<4>, usize) -> Tensor<4>;

const BY_ASSIGNMENT: Update = |cache, new, start| {
    let end = start + new.dims()[2];
    let old = cache.take().unwrap_or_else(|| Tensor::zeros([2, 2, LENGTH, 32], &new.device()));
    cache.insert(old.slice_assign(s![.., .., start..end], new)).clone().narrow(2, 0, end)
};

const BY_CAT: Update = |cache, new, _| {
    let all = Tensor::cat(cache.iter().cloned().chain([new]).collect(), 2);
    cache.insert(all).clone()
};

/// Attention as llama-burn writes it, on projections of `x` from position `start` on.
struct Layer {
    x: Tensor<3>,
    weights: [Tensor<2>; 3],
    caches: [Option<Tensor<4>>; 2],
    update: Update,
}

impl Layer {
    fn new(update: Update, device: &Device) -> Self {
        let device = &device.clone().inner();
        let weights = [(1, 128), (2, 64), (3, 64)].map(|(seed, width)| {
            upload(&normal(&[64, width], seed, half()).map(|x| x / 8.0), DType::F32, device)
        });
        let x = upload(&normal(&[2, LENGTH, 64], 4, half()), DType::F32, device);
        Self { x, weights, caches: [None, None], update }
    }

    fn forward(&mut self, start: usize, new: usize) -> Array {
        let [q, k, v] = self.weights.clone().map(|weights| {
            let x = self.x.clone().narrow(1, start, new).matmul(weights.unsqueeze());
            x.reshape([2, new as isize, -1, 32]).swap_dims(1, 2)
        });
        let all = start + new;
        // As after a rotary encoding, the keys are no longer exact in the half type.
        let [k, v] = [(0, k * 1.1), (1, v)].map(|(index, x)| {
            let cached = (self.update)(&mut self.caches[index], x, start);
            cached.unsqueeze_dim::<5>(2).expand([2, 2, 2, all, 32]).reshape([2, 4, all, 32])
        });
        let mut scores = q.matmul(k.transpose()) / 32f32.sqrt();
        if new > 1 {
            let future = Tensor::<2, Bool>::tril_mask([new, all], start as i64, &scores.device());
            scores = scores.mask_fill(future.unsqueeze(), f32::NEG_INFINITY);
        }
        download(softmax(scores, 3).matmul(v))
    }
}

#[test]
fn in_deterministic_mode_a_token_has_the_bits_of_a_full_pass() {
    isolated(|| {
        let device = &install_mixed(Options::default().deterministic(true));
        let whole = Layer::new(BY_CAT, device).forward(0, LENGTH);
        for update in [BY_ASSIGNMENT, BY_CAT] {
            let mut layer = Layer::new(update, device);
            for (start, new) in [(0, 127), (127, 1), (128, 1), (129, 4), (133, 166), (299, 1)] {
                assert!(layer.forward(start, new) == whole.narrow(2, start, new), "at {start}");
            }
        }
        assert_eq!(report().recognised["attention"], 13);
    });
}

#[test]
#[cfg(feature = "fusion")]
fn a_growing_cache_is_right_and_needs_no_new_kernel() {
    use std::collections::HashSet;
    use std::sync::{Arc, Mutex};

    use cubecl_runtime::supervisor::Work;

    under_mixed(|device| {
        let whole = Layer::new(BY_CAT, &Device::flex().autodiff()).forward(0, LENGTH);
        let kernels = Arc::new(Mutex::new(HashSet::new()));
        let seen = kernels.clone();
        client(&gpu()).watch(Some(Arc::new(move |_, work| {
            if let Work::Launch { kernel, .. } = work {
                seen.lock().unwrap().insert(kernel.id());
            }
        })));
        for update in [BY_ASSIGNMENT, BY_CAT] {
            let mut layer = Layer::new(update, device);
            layer.forward(0, 100);
            let mut known = Vec::new();
            for start in 100..LENGTH {
                let error = relative_l2(&layer.forward(start, 1), &whole.narrow(2, start, 1));
                assert!(error < 0.02, "{error} at {start}");
                known.push(kernels.lock().unwrap().len());
            }
            assert_eq!(known[3], known[known.len() - 1], "{known:?}");
        }
    });
}

#[test]
fn branches_of_a_cache_keep_their_own_elements() {
    let part = |value: f64| upload::<3>(&Array::full(&[2, 1, 8], value), half(), &device());
    let extended = |cache: &Tensor<3>, value| Tensor::cat(vec![cache.clone(), part(value)], 1);
    let trunk = (1..6).fold(part(0.0), |cache, value| extended(&cache, value.into()));
    let (left, right) = (extended(&trunk, 6.0), extended(&trunk, 7.0));
    let (slid, cut) = (
        extended(&left.clone().narrow(1, 2, 5), 8.0),
        extended(&right.clone().narrow(1, 0, 6), 9.0),
    );
    let changed = trunk.slice_assign(s![.., 0..1], part(-1.0));
    let all: [(_, &[i32]); 5] = [
        (changed, &[-1, 1, 2, 3, 4, 5]),
        (left, &[0, 1, 2, 3, 4, 5, 6]),
        (right, &[0, 1, 2, 3, 4, 5, 7]),
        (slid, &[2, 3, 4, 5, 6, 8]),
        (cut, &[0, 1, 2, 3, 4, 5, 9]),
    ];
    for (cache, values) in all {
        assert_eq!(
            download(cache),
            Array::from_fn(&[2, values.len(), 8], |at| values[at[1]].into())
        );
    }
}
