//! The actions of single polls: their order, and what each guard blocks.

use super::harness::{ControllerProcess, Environment, PollTrace, ROOT_EXCEPTION, WriteFault};
use crate::rescale::guards::{Redeploy, Route};
use crate::rescale::verification::VerificationStage;
use crate::rescale::{Action, Freeze, Mode, RescaleOrigin};
use crate::scaling::tests::harness::{EXACT_SETTINGS, TestHarness, build_vertex};
use crate::scaling::{Reason, ShipStrategy, VertexRule};

/// A source and the vertex "work", whose subtasks take 10 records a second each.
struct ActionFixture {
    environment: Environment,
    process: ControllerProcess,
}

impl ActionFixture {
    /// "work" runs at 4 and is fully loaded, and the spec has been adopted.
    fn start(input: ShipStrategy) -> Self {
        let stages =
            [build_vertex("source", 1, 1e9), build_vertex("work", 4, 10.0).with_input(input)];
        let mut environment = Environment::new(TestHarness::new(
            &format!("{EXACT_SETTINGS} scale-down.interval=5m"),
            stages,
        ));
        let process = ControllerProcess::start(&mut environment);
        let mut fixture = Self { environment, process };
        (0..4).for_each(|_| drop(fixture.poll(40.0)));
        fixture
    }

    fn poll(&mut self, rate: f64) -> PollTrace {
        self.environment.job.process(rate);
        self.process.poll(&mut self.environment, None)
    }

    /// Polls until a decision reaches the guards.
    fn poll_until_due(&mut self, rate: f64) -> PollTrace {
        let mut traces = (0..20).map(|_| self.poll(rate));
        let is_waiting =
            |reason| matches!(reason, Some(Reason::WithinTarget | Reason::ScaleDownWindow));
        traces.find(|trace| !is_waiting(trace.reason)).unwrap()
    }

    fn apply_requirements(&mut self) {
        let parallelism = self.environment.get_required_parallelism();
        self.environment.restart_job(&parallelism);
    }
}

fn list_names(actions: &[Action]) -> String {
    let names = actions.iter().map(|action| format!("{action:?}"));
    names
        .map(|name| name.split(['(', ' ']).next().unwrap().to_owned())
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_steady_job_writes_nothing_and_a_scale_up_stores_its_state_before_each_write() {
    let mut fixture = ActionFixture::start(ShipStrategy::Other);
    assert_eq!(fixture.poll(40.0).actions, [Action::ReadRunConfiguration]);
    assert_eq!(
        list_names(&fixture.poll_until_due(80.0).actions),
        "ReadRunConfiguration PersistState PatchSpec ReadFreeze ReadCheckpoints AcquireFleetBudget \
         ReadRestartCount PersistState RequestRescale"
    );
}

#[test]
fn each_guard_holds_the_rescales_that_it_is_for() {
    use Reason::*;
    let (up, down) = (80.0, 20.0);
    type Setup = fn(&mut Environment);
    let cases: [(Setup, f64, Reason); 13] = [
        (|_| {}, down, Rescaling),
        (|it| it.freeze = Freeze::All, up, Frozen),
        (|it| it.freeze = Freeze::ScaleDowns, up, Rescaling),
        (|it| it.freeze = Freeze::ScaleDowns, down, ScaleDownsFrozen),
        (|it| it.is_paused = true, up, Paused),
        (|it| it.checkpoint_age = Some(121.0), up, WaitingForCheckpoint),
        (|it| it.checkpoint_age = None, down, WaitingForCheckpoint),
        (|it| it.is_fleet_budget_spent = true, up, FleetBudget),
        (|it| it.run_configuration.adaptive = false, up, SchedulerNotAdaptive),
        (|it| it.run_configuration.checkpoints = false, up, CheckpointingDisabled),
        (
            |it| (it.run_configuration.checkpoints, it.config.stateless) = (false, true),
            up,
            Rescaling,
        ),
        (|it| it.spec.extend([("work".into(), 129)]), 40.0, InvalidParallelism),
        // The strongest hold is the one that is reported.
        (
            |it| {
                (it.freeze, it.checkpoint_age, it.is_fleet_budget_spent) = (Freeze::All, None, true)
            },
            up,
            Frozen,
        ),
    ];
    for (index, (arrange, rate, expected)) in cases.into_iter().enumerate() {
        let mut fixture = ActionFixture::start(ShipStrategy::Other);
        arrange(&mut fixture.environment);
        let trace = fixture.poll_until_due(rate);
        let actual = (trace.reason, trace.requested_with.is_some());
        assert_eq!(actual, (Some(expected), expected == Rescaling), "case {index}");
    }
}

#[test]
fn after_the_checkpoint_wait_only_a_scale_up_goes_ahead_with_a_warning() {
    for (rate, expected) in [(80.0, Reason::Rescaling), (20.0, Reason::CheckpointMissing)] {
        let mut fixture = ActionFixture::start(ShipStrategy::Other);
        fixture.environment.checkpoint_age = Some(1000.0);
        assert!(fixture.poll_until_due(rate).actions.contains(&Action::TriggerCheckpoint));
        let traces: Vec<_> = (0..5).map(|_| fixture.poll(rate)).collect();
        assert_eq!(
            [traces[3].reason, traces[4].reason],
            [Reason::WaitingForCheckpoint, expected].map(Some)
        );
        let has_warned =
            traces[4].report.events.iter().any(|event| event.reason == "StaleCheckpoint");
        assert_eq!(has_warned, expected == Reason::Rescaling);
    }
}

#[test]
fn the_budget_holds_a_decision_but_no_edit_and_is_refunded_if_the_request_is_not_stored() {
    let mut fixture = ActionFixture::start(ShipStrategy::Other);
    fixture.environment.freeze = Freeze::All;
    fixture.poll_until_due(80.0);
    fixture.environment.freeze = Freeze::None;
    let trace = fixture.process.poll(&mut fixture.environment, Some(WriteFault::Refused(0)));
    assert_eq!(
        (trace.reason, fixture.process.state.budget_full_at),
        (Some(Reason::KubernetesError), None)
    );

    fixture.process.state.budget_full_at = Some(1e6);
    assert_eq!(fixture.poll(80.0).reason, Some(Reason::RestartBudget));
    fixture.environment.spec.insert("work".into(), 20);
    let request = fixture.poll(80.0).requested_with.unwrap();
    assert_eq!(
        (request.get_pending_origin(), request.budget_full_at),
        (Some(RescaleOrigin::ByHand), Some(1e6))
    );
}

#[test]
fn a_crash_loop_is_rolled_back_at_the_third_failure_also_after_a_suspension() {
    for is_suspended in [false, true] {
        let mut fixture = ActionFixture::start(ShipStrategy::Other);
        fixture.poll_until_due(80.0);
        fixture.apply_requirements();
        fixture.environment.is_crash_looping = true;
        if is_suspended {
            fixture.process.state.suspend();
        }
        fixture.environment.restart_count += 2;
        assert_eq!(fixture.poll(80.0).reason, Some(Reason::JobRestarting));
        fixture.environment.restart_count += 1;
        let trace = fixture.poll(80.0);
        assert_eq!(fixture.environment.get_required_parallelism(), [1, 4]);
        assert!(trace.report.events[0].message.contains(ROOT_EXCEPTION));
        let stored = fixture.environment.status.0.verification.clone().unwrap();
        assert_eq!(
            (stored.stage, stored.exception.as_deref()),
            (VerificationStage::RolledBack, Some(ROOT_EXCEPTION))
        );
    }
}

#[test]
fn a_suspension_keeps_the_windows_unless_someone_has_rescaled_the_job_meanwhile() {
    for parallelism in [4, 3] {
        let mut fixture = ActionFixture::start(ShipStrategy::Other);
        (0..3).for_each(|_| drop(fixture.poll(20.0)));
        let triggered_at = fixture.process.autoscaler.get_windows().open["work"].triggered_at;
        fixture.process.state.suspend();
        fixture.environment.job.vertices[1].vertex.parallelism = parallelism;
        assert!(fixture.poll(20.0).requested_with.is_none());
        assert_eq!(
            (fixture.environment.spec["work"], fixture.process.state.mode),
            (parallelism, Some(Mode::Auto))
        );
        let window = fixture.process.autoscaler.get_windows().open.remove("work");
        assert_eq!(window.is_some_and(|it| it.triggered_at == triggered_at), parallelism == 4);
    }
}

#[test]
fn a_paused_job_enters_auto_mode_and_is_evaluated() {
    let mut fixture = ActionFixture::start(ShipStrategy::Other);
    fixture.environment.is_paused = true;
    fixture.process.state.enter_mode(Mode::Advise);
    let trace = fixture.poll(40.0);
    assert_eq!(
        (trace.reason, fixture.process.state.mode),
        (Some(Reason::Paused), Some(Mode::Auto))
    );
    assert!(trace.report.evaluation.is_some());
}

#[test]
fn a_job_that_is_paused_before_its_adoption_is_evaluated_and_not_changed() {
    let stages = [build_vertex("work", 4, 10.0)];
    let mut environment = Environment::new(TestHarness::new(EXACT_SETTINGS, stages));
    environment.is_paused = true;
    let mut process = ControllerProcess::start(&mut environment);
    process.state.enter_mode(Mode::Auto);
    let mut fixture = ActionFixture { environment, process };
    for _ in 0..4 {
        let trace = fixture.poll(80.0);
        assert_eq!((trace.reason, list_names(&trace.actions)), (Some(Reason::Paused), "".into()));
        assert!(trace.report.evaluation.is_some());
    }
}

#[test]
fn a_pin_is_requested_at_once_and_a_rolled_back_one_is_not_repeated() {
    let mut fixture = ActionFixture::start(ShipStrategy::Other);
    fixture.environment.job.policy.rules.push(VertexRule {
        pattern: "work".into(),
        pin: Some(9),
        ..Default::default()
    });
    let request = fixture.poll(40.0).requested_with.unwrap();
    assert_eq!(request.get_pending_origin(), Some(RescaleOrigin::Pin));
    fixture.apply_requirements();
    fixture.environment.restart_count += 3;
    fixture.poll(40.0);
    fixture.apply_requirements();
    assert!((0..10).all(|_| fixture.poll(40.0).requested_with.is_none()));
    assert_eq!(fixture.environment.job.get_parallelism(), [1, 4]);
}

#[test]
fn the_overrides_key_leaves_out_the_consumer_of_a_custom_partitioner() {
    let mut fixture = ActionFixture::start(ShipStrategy::Custom);
    fixture.environment.redeploy = Some(Redeploy::default());
    fixture.environment.spec.insert("source".into(), 2);
    fixture.poll(40.0);
    assert_eq!(fixture.environment.overrides, [("source".into(), 2)].into());
    // The key counts as written, so the request goes on to Flink, with every vertex.
    let actions = (0..2).flat_map(|_| fixture.poll(40.0).actions);
    let requests: Vec<_> =
        actions.filter(|it| matches!(it, Action::RequestRescale { .. })).collect();
    assert!(
        matches!(requests[..], [Action::RequestRescale { route: Route::InPlace, .. }]),
        "{requests:?}"
    );
    assert_eq!(fixture.environment.get_required_parallelism(), [2, 4]);
}
