use std::time::Instant;

use cubecl::future::block_on;
use cubecl::prelude::Client;

/// The median seconds of each entrant. Graphs keep the host out of the figures, and the entrants
/// take turns because a card slows as it warms.
pub fn median_seconds(client: &Client, entrants: &[Entrant]) -> Vec<f64> {
    median_of_rounds(client, entrants, 7, 0.01)
}

/// The same over `rounds`, in each of which an entrant runs for about `seconds`.
pub fn median_of_rounds(
    client: &Client,
    entrants: &[Entrant],
    rounds: usize,
    seconds: f64,
) -> Vec<f64> {
    const LAUNCHES: usize = 10;

    let capture = |run: &dyn Fn()| {
        client.graph_prepare().unwrap();
        (0..LAUNCHES).for_each(|_| run());
        client.start_capture().unwrap();
        (0..LAUNCHES).for_each(|_| run());
        client.stop_capture().unwrap()
    };
    let graphs: Vec<_> = entrants.iter().map(|run| capture(run)).collect();
    let mut times = vec![Vec::new(); graphs.len()];
    for _ in 0..rounds {
        for (graph, times) in graphs.iter().zip(&mut times) {
            let time = |replays| {
                let start = Instant::now();
                // SAFETY: the entrants keep their operands alive, and nothing else runs.
                (0..replays).for_each(|_| unsafe { graph.replay() }.unwrap());
                block_on(client.sync()).unwrap();
                start.elapsed().as_secs_f64() / (replays * LAUNCHES) as f64
            };
            let replays = (seconds / (time(1) * LAUNCHES as f64)).ceil() as usize;
            times.push(time(replays));
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    times.iter().map(|times| times[rounds / 2]).collect()
}

pub type Entrant<'a> = Box<dyn Fn() + 'a>;
