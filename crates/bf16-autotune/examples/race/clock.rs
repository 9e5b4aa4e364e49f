use std::time::Instant;

use cubecl::future::block_on;
use cubecl::prelude::Client;

/// The median seconds of each entrant. Graphs keep the host out of the figures, and the entrants
/// take turns because a card slows as it warms.
pub fn median_seconds(client: &Client, entrants: &[Entrant]) -> Vec<f64> {
    const LAUNCHES: usize = 10;
    const ROUNDS: usize = 7;

    let capture = |run: &dyn Fn()| {
        client.graph_prepare().unwrap();
        (0..LAUNCHES).for_each(|_| run());
        client.start_capture().unwrap();
        (0..LAUNCHES).for_each(|_| run());
        client.stop_capture().unwrap()
    };
    let graphs: Vec<_> = entrants.iter().map(|run| capture(run)).collect();
    let mut times = vec![Vec::new(); graphs.len()];
    for _ in 0..ROUNDS {
        for (graph, times) in graphs.iter().zip(&mut times) {
            let time = |replays| {
                let start = Instant::now();
                // SAFETY: the entrants keep their operands alive, and nothing else runs.
                (0..replays).for_each(|_| unsafe { graph.replay() }.unwrap());
                block_on(client.sync()).unwrap();
                start.elapsed().as_secs_f64() / (replays * LAUNCHES) as f64
            };
            let replays = (0.01 / (time(1) * LAUNCHES as f64)).ceil() as usize;
            times.push(time(replays));
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    times.iter().map(|times| times[ROUNDS / 2]).collect()
}

pub type Entrant<'a> = Box<dyn Fn() + 'a>;
