//! Two layers of nn::Lstm or nn::Gru that classify a sequence by their last state, with Adam.

use burn::nn::{Gru, GruConfig, Linear, LinearConfig, Lstm, LstmConfig};
use burn::optim::AdamConfig;
use burn::prelude::*;

use super::data::{classify, normal};
use super::job::{Job, PLAIN, Size, Training};

#[derive(Module, Debug)]
struct Classifier<L: Module> {
    lower: L,
    upper: L,
    head: Linear,
}

impl<L: Module> Classifier<L> {
    fn of_last(&self, states: Tensor<3>) -> Tensor<2> {
        let [batch, steps, width] = states.dims();
        self.head.forward(states.narrow(1, steps - 1, 1).reshape([batch, width]))
    }
}

pub fn lstm(size: Size) -> Box<dyn Job> {
    let layer = |width, dev: &Device| LstmConfig::new(width, width, true).init(dev);
    train::<Lstm>(size, layer, |model, x| {
        model.of_last(model.upper.forward(model.lower.forward(x, None).0, None).0)
    })
}

pub fn gru(size: Size) -> Box<dyn Job> {
    let layer = |width, dev: &Device| GruConfig::new(width, width, true).init(dev);
    train::<Gru>(size, layer, |model, x| {
        model.of_last(model.upper.forward(model.lower.forward(x, None), None))
    })
}

fn train<L: Module + burn::module::ModuleDisplay + 'static>(
    size: Size,
    layer: fn(usize, &Device) -> L,
    forward: fn(&Classifier<L>, Tensor<3>) -> Tensor<2>,
) -> Box<dyn Job> {
    let shape @ [.., width] = size.pick([64, 128, 512], [4, 6, 16]);
    let build = move |dev: &Device| Classifier {
        lower: layer(width, dev),
        upper: layer(width, dev),
        head: LinearConfig::new(width, 10).init(dev),
    };
    let training = Training { optimizer: || AdamConfig::new().init(), rate: 1e-3, ..PLAIN };
    training.on_data(build, move |dev| classify(normal(size, shape, dev), 10, forward))
}
