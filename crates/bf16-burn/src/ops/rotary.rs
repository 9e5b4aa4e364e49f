use bf16_engine::{Op, Role};
use bf16_kernels::check_rotary;
use burn::backend::{DispatchTensor, TensorMetadata};

use super::{accept, require_one_device};
use crate::autodiff::{BackwardPass, Function, apply, is_tracked, raw};
use crate::counters::count_fallback;
use crate::error::or_panic;
use crate::launch::launch;
use crate::types::{Raw, spec};

const OP: &str = "rotary";

pub(crate) fn call(
    x: &DispatchTensor,
    table: &DispatchTensor,
    start: usize,
) -> Option<DispatchTensor> {
    let installed = accept(OP, &[x])?;
    require_one_device(OP, &[x, table]);
    accept(OP, &[table])?;
    or_panic(OP, check_rotary(&x.shape(), &table.shape(), start));
    if is_tracked(table) {
        count_fallback(&installed, OP, "its table is trained");
        return None;
    }
    Some(apply(Rotate { table: raw(table.clone()), start }, vec![x.clone()]))
}

struct Rotate {
    table: Raw,
    start: usize,
}

impl Rotate {
    fn turn(&self, name: &'static str, x: Raw, is_backward: bool) -> Raw {
        let (output, op) = (spec(&x), Op::Rotary { start: self.start, is_backward });
        launch(name, op, [(Role::Input, x), (Role::Table, self.table.clone())], output)
    }
}

impl Function for Rotate {
    fn forward(&self, mut inputs: Vec<Raw>, _: &mut Vec<Raw>) -> Raw {
        self.turn(OP, inputs.remove(0), false)
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        false
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        vec![Some(self.turn("rotary_backward", pass.gradient, true))]
    }
}
