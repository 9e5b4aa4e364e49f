//! Launch geometry that every kernel shares.

use cubecl::prelude::*;

use crate::View;
use crate::view::VECTOR_BYTES;

/// Units per cube of the elementwise kernels.
pub(crate) const CUBE_UNITS: usize = 256;

/// At least `cubes` cubes, spilling into y where x is limited. Kernels guard the excess.
pub(crate) fn cubes(client: &Client, cubes: usize) -> CubeCount {
    let rows = cubes.div_ceil(client.properties().hardware.max_cube_count.0 as usize).max(1);
    CubeCount::Static(cubes.div_ceil(rows) as u32, rows as u32, 1)
}

/// At least `units` units.
pub(crate) fn units(client: &Client, units: usize) -> (CubeCount, CubeDim) {
    (cubes(client, units.div_ceil(CUBE_UNITS)), CubeDim::new_1d(CUBE_UNITS as u32))
}

/// Multiprocessors, or a guess that keeps a device that does not say busy.
pub(crate) fn processors(client: &Client) -> usize {
    client.properties().hardware.num_streaming_multiprocessors.map_or(32, |count| count as usize)
}

/// 32-bit indices where they leave room for a kernel to step past the last element.
pub(crate) fn address_type<'a>(views: impl IntoIterator<Item = &'a View>) -> AddressType {
    let reach = views.into_iter().map(|view| view.span().max(view.len())).max().unwrap_or(0);
    if reach < 1 << 31 { AddressType::U32 } else { AddressType::U64 }
}

/// The widest vector in which all `views` can be read along their dimension `dim`.
pub(crate) fn vector_width(client: &Client, views: &[&View], dim: usize) -> usize {
    let narrowest = views.iter().map(|view| view.dtype.size()).min().unwrap_or(4);
    let widest = (VECTOR_BYTES / narrowest).min(client.properties().hardware.max_vector_size);
    let fits = |width: &usize| views.iter().all(|view| view.fits_vectors(dim, *width));
    [widest, 2].into_iter().find(fits).unwrap_or(1)
}

/// The same along the last dimension of views of one rank, which may be 0.
pub(crate) fn row_vector_width(client: &Client, views: &[&View]) -> usize {
    views[0].rank().checked_sub(1).map_or(1, |last| vector_width(client, views, last))
}
