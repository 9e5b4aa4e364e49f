//! Separates an expression into what identifies its launch, and the buffers and words that it takes.

use cubecl::prelude::*;
use cubecl::server::Handle;

use super::graph::{Leaf, Role};
use super::{Affine, Element, Expr, Graph, Map, Place, Target};
use crate::View;
use crate::view::ALIGNMENT;

/// An expression that is ready to launch.
pub struct Bound {
    /// Each load says whether its buffer has room for a vector that runs past the last element.
    pub graph: Graph<bool>,
    /// One for each load.
    pub buffers: Vec<Handle>,
    /// Two for each scalar.
    pub words: Vec<u32>,
}

impl<B> Expr<B> {
    /// `memory` gives a buffer's handle, and the element of it from which its loads count.
    pub fn bind<'a>(&self, client: &Client, memory: impl Fn(&B) -> (&'a Handle, isize)) -> Bound {
        let (shape, mut buffers) = (self.shape(), Vec::with_capacity(self.leaves.len() + 1));
        let bind = |Leaf { at, role }: &Leaf<B>| match *role {
            Role::Load { ref buffer, element, guards } => {
                let (handle, start) = memory(buffer);
                let at = Affine { offset: at.offset + start, strides: at.strides.clone() };
                // A guarded load's function runs past its buffer.
                let known = (guards == 0).then_some(shape);
                let (handle, at, has_room) = at.rebased(client, handle, element, known);
                buffers.push(handle);
                Leaf { at, role: Role::Load { buffer: has_room, element, guards } }
            }
            Role::Position => Leaf { at: at.clone(), role: Role::Position },
            Role::Window { len } => Leaf { at: at.clone(), role: Role::Window { len } },
        };
        let leaves = self.leaves.iter().map(bind).collect();
        let words = self.scalars.iter().flat_map(|x| [x.bits as u32, (x.bits >> 32) as u32]);
        let graph = Graph { shape: shape.into(), nodes: self.nodes.clone(), leaves };
        Bound { graph, buffers, words: words.collect() }
    }
}

impl Bound {
    /// Makes load `ordinal` count from its first element.
    pub fn clear_offset(&mut self, ordinal: usize) {
        let leaves = self.graph.leaves.iter_mut();
        let mut loads = leaves.filter(|leaf| matches!(leaf.role, Role::Load { .. }));
        loads.nth(ordinal).expect("such a load").at.offset = 0;
    }
}

impl Affine {
    /// Moves as much of the offset into the handle as the device can bind, so that slices of one
    /// shape share a launch. The flag says whether a vector may run past the last element.
    pub fn rebased(
        mut self,
        client: &Client,
        handle: &Handle,
        element: Element,
        shape: Option<&[usize]>,
    ) -> (Handle, Self, bool) {
        let (size, mut handle) = (element.size(), handle.clone());
        let start = (handle.offset_start.take().unwrap_or(0) as usize / size) as isize;
        self.offset += start;
        let len = handle.size_in_used() as usize / size;
        let range = shape.map_or(start..=len as isize - 1, |shape| self.range(shape));
        let has_room = (*range.end() as usize + 1).next_multiple_of(ALIGNMENT) <= len;
        let step = (client.properties().memory.alignment as usize / size).max(ALIGNMENT);
        let skipped = *range.start() as usize / step * step;
        self.offset -= skipped as isize;
        (handle.offset_start((skipped * size) as u64), self, has_room)
    }
}

impl<T> View<T> {
    /// The tensor at the start of `handle`.
    pub(crate) fn laid_out(handle: Handle, shape: &[usize], at: &Affine, dtype: T) -> Self {
        Self { handle, shape: shape.into(), strides: at.unsigned(shape), dtype }
    }

    pub(crate) fn affine(&self) -> Affine {
        Affine::new(0, &self.shape, self.strides.iter().map(|&stride| stride as isize))
    }
}

impl View {
    /// A copy that lies at `at`.
    pub(crate) fn relaid(&self, client: &Client, at: &Affine) -> Self {
        let mut results = Expr::of_view(&[self], 0).compute(client, &[self], &[0], at);
        results.remove(0)
    }

    /// Whether it lies at `at`, in whole aligned vectors of `width`.
    pub(crate) fn fills_vectors_of(&self, at: &Affine, width: usize) -> bool {
        let bytes = self.span().next_multiple_of(width) * self.dtype.size();
        self.affine() == *at
            && self.starts_at_multiple_of(width * self.dtype.size())
            && bytes as u64 <= self.handle.size_in_used()
    }
}

impl Expr<usize> {
    /// The elements of `views[index]`.
    pub(crate) fn of_view(views: &[&View], index: usize) -> Self {
        let view = views[index];
        Self::load(index, Element::Float(view.dtype), view.shape(), view.affine())
    }

    /// Queues new tensors for `roots`, which lie at `at` and have the first view's type.
    pub(crate) fn compute(
        &self,
        client: &Client,
        views: &[&View],
        roots: &[u8],
        at: &Affine,
    ) -> Vec<View> {
        let (shape, dtype) = (self.shape(), views[0].dtype);
        let handles = if shape.contains(&0) {
            roots.iter().map(|_| View::empty(client, shape, dtype).handle).collect()
        } else {
            let Bound { graph, buffers, words } = self.bind_views(client, views);
            let element = Element::Float(dtype);
            let target = |&root| Target { root, element, at: at.clone(), place: Place::New };
            let map = Map { graph, targets: roots.iter().map(target).collect() };
            // SAFETY: a view's elements lie inside its handle, and the targets are new.
            unsafe { map.launch(client, &buffers, &words) }
        };
        handles.into_iter().map(|handle| View::laid_out(handle, shape, at, dtype)).collect()
    }

    pub(crate) fn bind_views(&self, client: &Client, views: &[&View]) -> Bound {
        self.bind(client, |&index| (&views[index].handle, 0))
    }
}
