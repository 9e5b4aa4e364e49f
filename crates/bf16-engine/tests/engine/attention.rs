//! Attention's masks, and the caches that feed it.

use bf16_engine::{Attend, Factor};
use bf16_kernels::attention::{self, Sizes};
use cubecl::ir::{ElemType, UIntKind};

use super::*;

const BOOL: Element = Element::Bool(ElemType::UInt(UIntKind::U8));
const LENGTH: usize = 32_768;

impl Recording {
    fn function(
        &mut self,
        function: Function,
        operands: &[Operand],
        to: (&[usize], Element),
    ) -> Id {
        self.make(to.0, to.1, |engine, output| {
            engine.apply(function, operands, std::slice::from_ref(output))
        })
    }

    /// Compares `ids` of the queries with those of the keys. By default they are the positions.
    fn mask(&mut self, comparison: Binary, ids: Option<Id>) -> Id {
        let [queries, keys] =
            [[1, 1, LENGTH, 1], [1, 1, 1, LENGTH]].map(|shape| {
                let ids = ids.map(kept).unwrap_or_else(|| {
                    let one = Function::Constant(Number::Int(1));
                    let ones = self.function(one, &[], (&[LENGTH], Element::I32));
                    last(self.make(&[LENGTH], Element::I32, |engine, output| {
                        assert!(engine.count_up(last(ones), 0, output));
                    }))
                });
                last(self.make(&shape, Element::I32, |engine, to| {
                    engine.view(&ViewOp::Reshape, ids, to)
                }))
            });
        self.function(
            Function::Binary(comparison),
            &[queries, keys],
            (&[1, 1, LENGTH, LENGTH], BOOL),
        )
    }

    fn attend(&mut self, mask: Id) {
        let shape = [1, 2, LENGTH, 64];
        let x = kept(self.make(&shape, HALF, Engine::allocate));
        let attend = Attend {
            engine: attention::Engine::Wgmma,
            scale: None,
            softcap: None,
            is_causal: false,
            masked_score: f32::NEG_INFINITY.into(),
            is_quiet: false,
            dropout: 0.0.into(),
            is_nan_if_blind: false,
            splits_keys: false,
            terms: None,
        };
        let shapes = Sizes::of([&shape; 3], &[]).unwrap().forward_shapes();
        let outputs = [(0, HALF), (1, Element::F32)].map(|(index, element)| {
            self.next += 1;
            Output { id: self.next, shape: shapes[index][..].into(), element }
        });
        let operands =
            [(Role::Query, x), (Role::Key, x), (Role::Value, x), (Role::Mask, kept(mask))];
        self.engine.launch("attention", Op::Attention(attend), &operands, &outputs);
    }

    fn ran(&mut self, op: &str) -> u64 {
        self.engine.counts().ops.get(op).map_or(0, |[_, ran]| *ran)
    }
}

#[test]
fn a_long_mask_of_positions_or_documents_is_never_stored_and_is_scanned_once() {
    let mut list = Recording::new();
    let documents = list.make(&[LENGTH], Element::I32, Engine::allocate);
    let masks = [list.mask(Binary::Less, None), list.mask(Binary::Equal, Some(documents))];
    list.engine.drain();
    for _ in 0..5 {
        masks.into_iter().for_each(|mask| list.attend(mask));
        let built_anew = list.mask(Binary::Less, None);
        list.attend(built_anew);
    }
    assert_eq!([list.ran("attention"), list.ran("mask_scan"), list.drained_maps()], [15, 2, 0]);
}

#[test]
fn a_cache_that_cat_extends_is_seldom_copied() {
    let mut list = Recording::new();
    list.engine.set_mixed(Some(Dtype::Bf16));
    let mut cache = list.make(&[2, 100, 64], Element::F32, Engine::allocate);
    let mut buffers = [Vec::new(), Vec::new()];
    for length in 101..400 {
        let (shape, new) =
            ([2, length, 64], list.make(&[2, 1, 64], Element::F32, Engine::allocate));
        // The shorter cache lives on until the token is done.
        let parts = [kept(cache), last(new)];
        let longer =
            list.make(&shape, Element::F32, |engine, output| engine.cat(&parts, 1, output));
        let half = list
            .make(&shape, HALF, |engine, output| engine.narrow(kept(longer), Factor::Data, output));
        buffers.iter_mut().zip([half, longer]).for_each(|(seen, id)| seen.push(list.buffer(id)));
        list.engine.free(half);
        list.engine.free(std::mem::replace(&mut cache, longer));
    }
    for mut seen in buffers {
        seen.dedup();
        assert!(seen.len() < 8, "{seen:?}");
    }
}
