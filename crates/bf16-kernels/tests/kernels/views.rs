use bf16_kernels::index::{Fault, Keys, Lookup};
use bf16_kernels::{Activation, Dtype, Sum, View, check_rotary, copy};
use bf16_reference::process::panic_of;

use crate::support::*;

#[test]
fn a_view_of_rank_0_is_one_element() {
    let client = client();
    let table = View::from_values(&client, &[1.0, 2.0, 3.0, 4.0], &[2, 2], Dtype::F16);
    let (indices, fault) = (upload_indices(&[1, 0], &[2]), Fault::new(&client));
    let keys = Keys::new(&client, Lookup::Coordinates, &[2, 2], &indices, &fault).unwrap();
    let x = keys.gather(&client, &table).unwrap();
    let results = [
        copy(&client, &x, Dtype::F32),
        Activation::Relu.forward(&client, &x, None).unwrap(),
        Sum::over(&[]).launch(&client, &x).unwrap(),
    ];
    for view in results {
        assert_eq!((view.shape().len(), view.to_values(&client).unwrap()), (0, vec![3.0]));
    }
}

#[test]
fn a_range_whose_end_wraps_is_refused() {
    let x = View::empty(&client(), &[4], Dtype::F16);
    assert!(panic_of(|| x.narrow(0, usize::MAX, 2)).contains("inside the dimension"));
    assert!(check_rotary(&[2, 4], &[8, 4, 2], usize::MAX).is_err());
}
