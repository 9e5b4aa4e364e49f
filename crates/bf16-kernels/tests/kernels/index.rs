use bf16_kernels::Dtype;
use bf16_kernels::index::{Fault, Keys, Lookup};
use bf16_reference::Array;

use crate::support::*;

/// `source` gives the table position of each value, from its own position and the indices.
fn check(
    lookup: Lookup,
    table: &[usize],
    indices: &Array,
    layout: Layout,
    source: impl Fn(&[usize]) -> Vec<usize>,
) {
    let (dtype, fault) = (Dtype::Bf16, Fault::new(&client()));
    let list: Vec<_> = indices.values.iter().map(|&index| index as i64).collect();
    let keys = Keys::new(&client(), lookup, table, &upload_indices(&list, &indices.shape), &fault)
        .unwrap();
    let base = Array::normal(table, 1, format(dtype));
    let values = Array::normal(&lookup.shape(table, &indices.shape).unwrap(), 2, format(dtype));
    let mut added = Array::full(table, 0.0);
    let taken = Array::from_fn(&values.shape, |at| {
        added.values[base.index(&source(at))] += values.at(at);
        base.at(&source(at))
    });

    let (base_view, values) = (upload_as(&base, dtype, layout), upload_as(&values, dtype, layout));
    assert_eq!(download(&keys.gather(&client(), &base_view).unwrap()), taken);
    assert_summed(&keys.scatter_add(&client(), None, &values).unwrap(), &added, "into zeros");
    assert_summed(
        &keys.scatter_add(&client(), Some(&base_view), &values).unwrap(),
        &(&base + added),
        "into a table",
    );
    assert_eq!(fault.read(&client()).unwrap(), None);
}

#[test]
fn an_embedding_with_rare_and_very_common_ids() {
    let ids = Array::integers(&[3, 1700], 1, 0..300).map(|id| if id > 100.0 { 7.0 } else { id });
    for (width, layout) in [(16, Layout::Dense), (5, Layout::Transposed)] {
        check(Lookup::Slices(0), &[120, width], &ids, layout, |at| {
            vec![ids.at(&at[..2]) as usize, at[2]]
        });
    }
}

#[test]
fn a_table_so_large_that_a_unit_takes_several_vectors() {
    let ids = Array::integers(&[200], 1, 0..15_000).map(|id| if id > 7000.0 { 7.0 } else { id });
    check(Lookup::Slices(0), &[15_000, 296], &ids, Layout::Dense, |at| {
        vec![ids.at(&at[..1]) as usize, at[1]]
    });
}

#[test]
fn slices_of_a_middle_and_of_the_last_dimension() {
    let indices = Array::integers(&[150], 1, 0..3);
    let index = |at: usize| indices.values[at] as usize;
    check(Lookup::Slices(1), &[2, 4, 8], &indices, Layout::Pitched, |at| {
        vec![at[0], index(at[1]), at[2]]
    });
    check(Lookup::Slices(1), &[3, 8], &indices, Layout::Dense, |at| vec![at[0], index(at[1])]);
}

#[test]
fn elements_and_coordinates() {
    let indices = Array::integers(&[3, 90, 2], 1, 0..4);
    check(Lookup::Elements(1), &[3, 4, 2], &indices, Layout::Spread, |at| {
        vec![at[0], indices.at(at) as usize, at[2]]
    });
    let coordinate = |at: &[usize], which| indices.at(&[at[0], at[1], which]) as usize;
    check(Lookup::Coordinates, &[4, 5, 8], &indices, Layout::Dense, |at| {
        vec![coordinate(at, 0), coordinate(at, 1), at[2]]
    });
}

#[test]
fn elements_along_a_short_axis_of_any_place() {
    let table = [5, 7, 9];
    let cases = [(0, [1, 7, 9]), (1, [5, 64, 9]), (2, [5, 7, 3]), (1, [4, 2, 8])];
    for ((axis, shape), layout) in
        cases.into_iter().zip([Layout::Dense, Layout::Transposed, Layout::Pitched, Layout::Dense])
    {
        let indices = Array::integers(&shape, 1, 0..5);
        check(Lookup::Elements(axis), &table, &indices, layout, |at| {
            let mut source = at.to_vec();
            source[axis] = indices.at(at) as usize;
            source
        });
    }
}

#[test]
fn an_index_out_of_range_on_a_short_axis_spoils_its_own_line() {
    let (fault, indices) = (Fault::new(&client()), upload_indices(&[1, 1, 3, 0], &[2, 2]));
    let keys = Keys::new(&client(), Lookup::Elements(1), &[2, 3], &indices, &fault).unwrap();
    let ones = upload(&Array::full(&[2, 2], 1.0), Dtype::F16);
    let expected = Array::new(&[2, 3], [0.0, 2.0, 0.0, f64::NAN, f64::NAN, f64::NAN]);
    assert_rounded(&keys.scatter_add(&client(), None, &ones).unwrap(), &expected, "the table");
    assert_eq!(fault.read(&client()).unwrap(), Some(3));
}

#[test]
fn an_index_out_of_range_gives_nan_and_raises_the_fault() {
    for bad in [4, -1, 1 << 32, i64::MIN] {
        let fault = Fault::new(&client());
        let keys = Keys::new(
            &client(),
            Lookup::Slices(0),
            &[4, 2],
            &upload_indices(&[3, bad], &[2]),
            &fault,
        )
        .unwrap();
        let taken =
            keys.gather(&client(), &upload(&Array::full(&[4, 2], 1.0), Dtype::F16)).unwrap();
        assert_rounded(&taken, &Array::new(&[2, 2], [1.0, 1.0, f64::NAN, f64::NAN]), "the rows");
        let ones = upload(&Array::full(&[2, 2], 1.0), Dtype::F16);
        assert_rounded(
            &keys.scatter_add(&client(), None, &ones).unwrap(),
            &Array::full(&[4, 2], f64::NAN),
            "the table",
        );
        assert_eq!(fault.read(&client()).unwrap(), Some(bad));
    }
}

#[test]
fn no_indices_take_nothing_and_add_nothing() {
    check(Lookup::Slices(0), &[4, 8], &Array::full(&[0], 0.0), Layout::Dense, |_| unreachable!());
}
