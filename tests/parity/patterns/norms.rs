use super::*;

const ERROR: f64 = 1e-4;

impl Inputs {
    fn rows(&self) -> Tensor<3> {
        self.get(0, [2, 5, 48]) + 0.5
    }

    fn columns(&self, index: usize) -> Tensor<3> {
        self.get(index, [48]).unsqueeze()
    }
}

#[test]
fn rms_norms() {
    type Spelling = fn(Tensor<3>, Tensor<3>) -> Tensor<3>;
    let spellings: [Spelling; 6] = [
        |x, gain| x.clone() / (x.square().mean_dim(2) + 0.1).sqrt() * gain,
        |x, gain| gain * (x.clone() * (x.powf_scalar(2.0).mean_dim(-1) + 0.1).sqrt().recip()),
        |x, gain| {
            ((x.clone() * x.clone()).sum_dim(2) / 48.0 + 0.1).powf_scalar(-0.5) * x * (gain + 1.0)
        },
        |x, gain| x.clone() * (1.0 / (x.powi_scalar(2).mean_dim(2) + 0.1).sqrt()) * gain * 3.0,
        |x, gain| x.clone() / x.square().sum_dim(2).sqrt() + gain,
        // A factor for each row is no parameter.
        |x, gain| x.clone() / x.square().mean_dim(2).sqrt() * gain.narrow(2, 0, 5).swap_dims(1, 2),
    ];
    under_mixed(|_| {
        for spelling in spellings {
            assert_recognised("rms_norm", ERROR, |x| spelling(x.rows(), x.columns(1)));
        }
        assert_eq!(report().ran("mean"), 0);
    });
}

#[test]
fn layer_norms() {
    type Spelling = fn(Tensor<3>) -> Tensor<3>;
    let spellings: [Spelling; 4] = [
        |x| {
            let centered = x.clone() - x.mean_dim(2);
            centered.clone() / (centered.square().mean_dim(2) + 0.1).sqrt()
        },
        |x| {
            let (variance, mean) = x.clone().var_mean_bias(2);
            (x - mean) * (variance + 0.1).sqrt().recip()
        },
        |x| (x.clone() - x.clone().mean_dim(2)) / (x.var(2) + 0.1).sqrt(),
        |x| {
            let centered = || x.clone() - x.clone().mean_dim(2);
            centered() / ((centered() * centered()).mean_dim(2) + 0.1).sqrt()
        },
    ];
    under_mixed(|_| {
        for spelling in spellings {
            assert_recognised("layer_norm", ERROR, |x| {
                spelling(x.rows()) * x.columns(1) + x.columns(2)
            });
        }
        assert_recognised("layer_norm", ERROR, |x| {
            (spellings[0](x.rows()) + x.columns(2)) * x.columns(1)
        });
        assert_recognised("layer_norm", ERROR, |x| {
            let rows = x.rows();
            let (variance, mean) = rows.clone().var_mean_bias(2);
            x.columns(1) * (rows - mean) / (variance + 0.1).sqrt() + x.columns(2)
        });
        assert_recognised("layer_norm", ERROR, |x| {
            let image = x.get(0, [2, 16, 3, 5]);
            let centered = image.clone() - image.mean_dim(1);
            centered.clone() / (centered.square().mean_dim(1) + 0.1).sqrt()
                * x.get(1, [1, 16, 1, 1])
        });
    });
}

#[test]
fn a_half_tensor_that_is_widened_for_its_statistics() {
    type Spelling = fn(Tensor<3>) -> Tensor<3>;
    let spellings: [Spelling; 2] = [
        |x| {
            x.clone()
                / (x.clone().cast(DType::F32).square().mean_dim(2) + 0.1).sqrt().cast(x.dtype())
        },
        |x| {
            let wide = x.clone().cast(DType::F32);
            (wide.clone() * (wide.square().mean_dim(2) + 0.1).sqrt().recip()).cast(x.dtype())
        },
    ];
    isolated(|| {
        for spelling in spellings {
            assert_recognised("rms_norm", 0.01, |x| spelling(x.rows()) * x.columns(1));
        }
        assert_eq!(report().casts, 0);
    });
}

#[test]
fn statistics_that_are_read_too_are_right() {
    under_mixed(|_| {
        assert_recognised("layer_norm", ERROR, |x| {
            let rows = x.rows();
            let (variance, mean) = rows.clone().var_mean_bias(2);
            let root = (variance + 0.1).sqrt();
            ((rows - mean.clone()) / root.clone() * x.columns(1)).sin() * root + mean
        });
    });
}

#[test]
fn near_misses_run_as_they_are_written_and_say_why() {
    under_mixed(|_| {
        let misses = |reason, code: fn(Tensor<3>) -> Tensor<3>| {
            assert_near_miss(reason, ERROR, |x| code(x.rows()));
        };
        misses("outside the root", |x| {
            (x.clone() - x.clone().mean_dim(2)) / (x.var(2).sqrt() + 0.1)
        });
        misses("another tensor", |x| x.clone() / x.detach().square().mean_dim(2).sqrt());
        misses("another tensor", |x| x.clone() / x.var_bias(2).sqrt());
        misses("another tensor", |x| {
            (x.clone() - x.clone().mean_dim(2)) / x.square().mean_dim(2).sqrt()
        });
        // These are no norms of rows at all.
        let others: [fn(Tensor<3>) -> Tensor<3>; 3] = [
            |x| x.clone() / x.square().mean_dim(1).sqrt(),
            |x| x.clone() * x.square().mean_dim(2).sqrt(),
            |x| x.clone().square().mean_dim(2).sqrt() / x.exp(),
        ];
        for code in others {
            assert_eq!(compare(ERROR, |x| code(x.rows())), Outcome::default());
        }
    });
}
