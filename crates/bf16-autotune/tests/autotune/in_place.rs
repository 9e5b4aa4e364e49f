//! Writing in place takes another kernel, so a bundle is whole only if timing never decides it.

use cubecl::future::block_on;

use crate::process::client;

#[test]
fn a_buffer_with_one_owner_can_be_overwritten_while_the_device_allocates_it() {
    let client = client();
    for round in 0..200 {
        let buffer = client.empty(1024);
        std::thread::scope(|scope| {
            let allocation = scope.spawn(|| block_on(client.sync()).unwrap());
            while !allocation.is_finished() {
                assert!(buffer.can_mut(), "in round {round}");
            }
        });
        let second_owner = buffer.clone();
        assert!(!buffer.can_mut());
        drop(second_owner);
        assert!(buffer.can_mut());
    }
}
