//! The rules of convergence, with scripted decisions.

use crate::rescale::convergence::*;
use crate::rescale::guards::Route;
use crate::rescale::{RescaleOrigin, RescaleRequest, RescaleState};
use crate::scaling::*;

const RESCALE_TIMEOUT: Seconds = 100.0;

fn build_map([a, b]: [u32; 2]) -> ParallelismMap {
    [("a".into(), a), ("b".into(), b)].into()
}

fn decide_rescale(to: [u32; 2]) -> Decision {
    Decision::Rescale(Rescale {
        parallelism: to.into(),
        cause: Cause::Overloaded,
        message: "why".into(),
    })
}

fn decide_hold(reason: Reason) -> Decision {
    Decision::Hold(Hold::new(reason, "why not"))
}

/// A job of two vertices that is rescaled in place, polled in the controller's order.
struct ScriptedJob {
    state: RescaleState,
    spec: ParallelismMap,
    running: [u32; 2],
    requirements: ParallelismMap,
    recommended: [u32; 2],
    accepts: bool,
    now: Seconds,
}

impl ScriptedJob {
    fn running_at(running: [u32; 2]) -> Self {
        let (state, spec, requirements) =
            (RescaleState::default(), ParallelismMap::new(), build_map(running));
        let mut job = Self {
            state,
            spec,
            running,
            requirements,
            recommended: [1, 1],
            accepts: true,
            now: 0.0,
        };
        assert_eq!(job.poll_steady(), "Rest");
        job
    }

    fn get_observed_state(&self) -> ObservedState {
        let (running, requirements) = (build_map(self.running), Some(self.requirements.clone()));
        ObservedState {
            changes_memory: false,
            running,
            overrides: None,
            requirements,
            rescale_timeout: RESCALE_TIMEOUT,
            now: self.now,
        }
    }

    fn graph(&self) -> Graph {
        let vertex = |(id, parallelism)| Vertex {
            name: String::clone(&id),
            id,
            parallelism,
            max_parallelism: 128,
            ..Vertex::default()
        };
        Graph::new(build_map(self.running).into_iter().map(vertex).collect()).unwrap()
    }

    /// Up to the patch of the spec, which it returns.
    fn decide(&mut self, decision: Decision) -> Option<ParallelismMap> {
        self.now += 1.0;
        let observed = self.get_observed_state();
        self.spec = self.state.adopt_running(&observed.running, &self.spec);
        self.state.track_spec(&observed.running, &self.spec);
        let report = |parallelism| VertexReport {
            recommended: Some(parallelism),
            ..VertexReport::default()
        };
        let evaluation = Evaluation {
            decision,
            vertices: self.recommended.map(report).into(),
            unmatched_rules: Vec::new(),
            lagging: false,
            drained_at: None,
            restart_time: 0.0,
        };
        self.state.revise_pending(&self.graph(), &evaluation, &observed)
    }

    fn poll(&mut self, decision: Decision) -> &'static str {
        if let Some(spec) = self.decide(decision) {
            self.spec = spec;
        }
        match self.state.select_step(&self.get_observed_state()) {
            ConvergenceStep::Idle => "Rest",
            ConvergenceStep::Wait(hold) => hold.reason.into(),
            ConvergenceStep::Confirm => {
                self.state.pending = None;
                "Confirm"
            }
            ConvergenceStep::Request(_) => {
                let pending = self.state.pending.as_mut().unwrap();
                let error = (!self.accepts).then(|| "refused".into());
                pending.request =
                    Some(RescaleRequest { at: self.now, from: build_map(self.running), error });
                pending.attempts += 1;
                if self.accepts {
                    self.requirements = pending.to.clone();
                }
                "Ask"
            }
        }
    }

    fn poll_steady(&mut self) -> &'static str {
        self.poll(decide_hold(Reason::WithinTarget))
    }

    fn is_paused(&self) -> bool {
        self.state.is_paused(&self.get_observed_state())
    }
}

#[test]
fn a_decision_is_asked_for_once_and_confirmed_only_by_the_running_parallelism() {
    let mut job = ScriptedJob::running_at([2, 2]);
    assert_eq!(job.poll(decide_rescale([4, 2])), "Ask");
    assert_eq!(job.poll(decide_rescale([5, 2])), "Rescaling");
    assert_eq!(job.spec, build_map([4, 2]));
    job.running = [4, 2];
    assert_eq!([job.poll_steady(), job.poll_steady()], ["Confirm", "Rest"]);
}

#[test]
fn after_a_redeploy_what_rose_is_adopted_and_what_fell_is_restored() {
    let mut job = ScriptedJob::running_at([2, 8]);
    (job.running, job.requirements) = ([4, 4], build_map([4, 4]));
    assert_eq!(job.poll_steady(), "Ask");
    assert_eq!(job.requirements, build_map([4, 8]));
    assert_eq!(job.state.pending.as_ref().unwrap().origin, RescaleOrigin::Restore);
    assert!(job.is_paused());
}

#[test]
fn a_parallelism_lowered_by_hand_is_applied_and_not_adopted_back() {
    let mut job = ScriptedJob::running_at([4, 4]);
    job.spec = build_map([2, 4]);
    assert_eq!([job.poll_steady(), job.poll_steady()], ["Ask", "Rescaling"]);
    assert_eq!(job.spec, build_map([2, 4]));
}

#[test]
fn the_spec_gains_the_jobs_vertices_and_loses_others() {
    let spec = [("a".into(), 7), ("gone".into(), 3)].into();
    assert_eq!(RescaleState::default().adopt_running(&build_map([1, 2]), &spec), build_map([7, 2]));
}

#[test]
fn a_job_that_loses_slots_is_degraded_and_nothing_is_asked() {
    let mut job = ScriptedJob::running_at([4, 4]);
    job.running = [2, 2];
    assert_eq!(job.poll_steady(), "Degraded");
    assert!(job.is_paused());
    job.running = [4, 4];
    assert_eq!(job.poll_steady(), "Confirm");
}

#[test]
fn a_request_without_effect_is_reported_after_the_timeout() {
    for (to, reason) in [([8, 4], "Degraded"), ([2, 4], "RescaleFailed")] {
        let mut job = ScriptedJob::running_at([4, 4]);
        assert_eq!(
            [job.poll(decide_rescale(to)), job.poll(decide_rescale(to))],
            ["Ask", "Rescaling"]
        );
        job.now += RESCALE_TIMEOUT;
        assert_eq!(job.poll(decide_rescale(to)), reason);
    }
}

#[test]
fn after_a_crash_a_scale_up_goes_on_and_a_scale_down_is_taken_back() {
    for (to, step, spec) in [([8, 2], "Ask", [8, 4]), ([4, 2], "Confirm", [4, 4])] {
        let mut job = ScriptedJob::running_at([4, 4]);
        job.spec = job.decide(decide_rescale(to)).unwrap();
        assert!(job.state.is_unproven(&job.get_observed_state()));
        assert_eq!(job.poll(decide_hold(Reason::CollectingMetrics)), step);
        assert_eq!((job.spec, job.requirements), (build_map(spec), build_map(spec)));
    }
}

#[test]
fn a_scale_down_that_flink_has_accepted_is_undone_when_load_overtakes_it() {
    let mut job = ScriptedJob::running_at([4, 4]);
    assert_eq!(job.poll(decide_rescale([2, 4])), "Ask");
    assert_eq!(job.poll_steady(), "Rescaling");
    job.recommended = [3, 1];
    assert_eq!([job.poll_steady(), job.poll_steady()], ["Ask", "Confirm"]);
    assert_eq!((job.spec, job.requirements), (build_map([4, 4]), build_map([4, 4])));
}

#[test]
fn a_lost_patch_does_not_turn_a_decision_into_an_order() {
    let mut job = ScriptedJob::running_at([4, 4]);
    job.spec = job.decide(decide_rescale([2, 4])).unwrap();
    assert_eq!(job.decide(decide_hold(Reason::WithinTarget)), Some(build_map([4, 4])));
    assert_eq!(job.poll_steady(), "Confirm");
    assert_eq!((job.spec, job.requirements), (build_map([4, 4]), build_map([4, 4])));
}

#[test]
fn retries_are_bounded_however_the_recommendation_fluctuates() {
    let mut job = ScriptedJob::running_at([2, 2]);
    job.accepts = false;
    let mut count_requests = |polls: u32| {
        (0..polls).filter(|poll| job.poll(decide_rescale([4 + poll % 2, 2])) == "Ask").count()
            as u32
    };
    assert_eq!(count_requests(3000), MAX_ATTEMPTS);
    assert_eq!(count_requests(3000), 1);
}

#[test]
fn the_key_is_written_first_and_flink_is_asked_if_that_has_no_effect() {
    let mut job = ScriptedJob::running_at([2, 2]);
    job.decide(decide_rescale([4, 2]));
    let step =
        |overrides| job.state.select_step(&ObservedState { overrides, ..job.get_observed_state() });
    assert_eq!(step(Some(ParallelismMap::new())), ConvergenceStep::Request(Route::Overrides));
    assert_eq!(step(Some(build_map([4, 2]))), ConvergenceStep::Request(Route::InPlace));
}

#[test]
fn inherited_parallelism_is_cut_to_what_the_new_version_can_take() {
    let vertex = |id: &str, parallelism, inputs| Vertex {
        id: id.into(),
        parallelism,
        max_parallelism: 16,
        inputs,
        ..Vertex::default()
    };
    let from = |from, ship| vec![Input { from, ship_strategy: ship }];
    let graph = Graph::new(vec![
        Vertex { partitions: Some(6), ..vertex("source", 1, Vec::new()) },
        vertex("tied", 1, from(0, ShipStrategy::Forward)),
        vertex("keyed", 1, from(1, ShipStrategy::Hash)),
        vertex("raised", 9, from(2, ShipStrategy::Other)),
        vertex("new", 2, from(3, ShipStrategy::Other)),
        Vertex { legacy_source: true, ..vertex("legacy", 1, Vec::new()) },
    ])
    .unwrap();
    let inherited = inherit_parallelism(&graph, &[None, Some(8), Some(40), Some(3), None, Some(2)]);
    assert_eq!(inherited, graph.map_parallelism(&[6, 6, 16, 9, 2, 1]));
}
