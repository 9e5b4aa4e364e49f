//! Embedding, select, gather and the adding forms of scatter. Each is the other's gradient.

use std::sync::Arc;

use bf16_engine::{Op, Role};
use bf16_kernels::index::Lookup;
use burn::backend::{DispatchTensor, TensorMetadata};
use burn::tensor::{IndexingUpdateOp, Shape};

use super::{accept, owned, require_one_device};
use crate::autodiff::{BackwardPass, Function, apply_in, raw};
use crate::error::or_panic;
use crate::installed::Installed;
use crate::launch::launch;
use crate::types::Raw;

/// What `indices` take from `table`.
pub(crate) fn take(
    op: &'static str,
    lookup: Lookup,
    table: &DispatchTensor,
    indices: &DispatchTensor,
) -> Option<DispatchTensor> {
    let indexing = Indexing::new(op, lookup, &[table], indices)?;
    Some(apply_in(indices.autodiff, Take(indexing), vec![table.clone()]))
}

/// The first of `floats`, with the second added where `indices` point. Other updates add nothing
/// up, so they stay Burn's.
pub(crate) fn put(
    op: &'static str,
    lookup: Lookup,
    floats: [&DispatchTensor; 2],
    indices: &DispatchTensor,
    update: IndexingUpdateOp,
) -> Option<DispatchTensor> {
    if update != IndexingUpdateOp::Add {
        return None;
    }
    let indexing = Indexing::new(op, lookup, &floats, indices)?;
    let (expected, values) = (&indexing.values, floats[1].shape());
    assert!(*expected == values, "{op}: the values must have shape {expected:?}, not {values:?}");
    Some(apply_in(indices.autodiff, Put(indexing), owned(&floats)))
}

struct Indexing {
    op: &'static str,
    installed: Arc<Installed>,
    lookup: Lookup,
    indices: Raw,
    table: Shape,
    values: Shape,
}

impl Indexing {
    fn new(
        op: &'static str,
        lookup: Lookup,
        floats: &[&DispatchTensor],
        indices: &DispatchTensor,
    ) -> Option<Self> {
        let installed = accept(op, floats)?;
        require_one_device(op, &[floats[0], indices]);
        let table = floats[0].shape();
        let values = or_panic(op, lookup.shape(&table, &indices.shape())).into();
        Some(Self { op, installed, lookup, indices: raw(indices.clone()), table, values })
    }

    fn gather(&self, name: &'static str, table: Raw) -> Raw {
        let op =
            Op::Gather { lookup: self.lookup, fault: self.installed.state.faults.flag(self.op) };
        let output = (self.values.clone(), table.dtype());
        launch(name, op, [(Role::Table, table), (Role::Indices, self.indices.clone())], output)
    }

    fn scatter_add(&self, name: &'static str, base: Option<Raw>, values: Raw) -> Raw {
        let (fault, output) =
            (self.installed.state.faults.flag(self.op), (self.table.clone(), values.dtype()));
        let op = Op::ScatterAdd { lookup: self.lookup, table: self.table[..].into(), fault };
        let inputs = [(Role::Input, values), (Role::Indices, self.indices.clone())];
        launch(name, op, inputs.into_iter().chain(base.map(|base| (Role::Table, base))), output)
    }
}

struct Take(Indexing);

impl Function for Take {
    fn forward(&self, mut inputs: Vec<Raw>, _: &mut Vec<Raw>) -> Raw {
        self.0.gather(self.0.op, inputs.remove(0))
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        false
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        vec![Some(self.0.scatter_add("gather_backward", None, pass.gradient))]
    }
}

struct Put(Indexing);

impl Function for Put {
    fn forward(&self, mut inputs: Vec<Raw>, _: &mut Vec<Raw>) -> Raw {
        self.0.scatter_add(self.0.op, Some(inputs.remove(0)), inputs.remove(0))
    }

    fn reads(&self, _: usize, _: &[bool]) -> bool {
        false
    }

    fn backward(&self, pass: BackwardPass) -> Vec<Option<Raw>> {
        let values =
            pass.wanted[1].then(|| self.0.gather("scatter_backward", pass.gradient.clone()));
        vec![Some(pass.gradient), values]
    }
}
