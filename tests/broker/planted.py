#!/usr/bin/env python3
"""Plants bugs in a copy of the broker core, one at a time. The simulation must name each.

Arguments, such as test_broker_restart, choose among the simulations.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCE, BUILD = ROOT / "build-planted" / "source", ROOT / "build-planted" / "build"

# What is planted, what the simulation must say, and the edits: a file, its text, the new text.
PLANTS = [
    (
        "a deadline comes 1 ms late",
        "promise 1",
        ("requests/admit.c", "keys.timeout_ms, &request", "keys.timeout_ms + 1, &request"),
    ),
    (
        "a lost worker's callers hear nothing",
        "promise 1",
        (
            "requests/request.c",
            "mc_reply_final(core, request);",
            "request->tasks->fault.code == MC_WORKER_LOST ? 0 : mc_reply_final(core, request);",
        ),
    ),
    (
        "a failed cast gets a second reply",
        "promise 1",
        ("requests/request.c", "log_failed_cast(core, request);", "mc_reply_final(core, request);"),
    ),
    (
        "a dropped request is not counted",
        "promise 1",
        ("clients/intake.c", "core->counters.dropped_requests++;", ""),
    ),
    (
        "an earlier incarnation's result is taken",
        "promise 1",
        (
            "workers/worker_records.c",
            "    if (worker)\n",
            'if (!worker && !mc_value_is(mc_map_get(record, "type"), "hello") && '
            "core->meshes->workers[*frames->data]->life.state != MC_WORKER_DOWN) "
            "worker = core->meshes->workers[*frames->data]; if (worker)",
        ),
    ),
    (
        "a request is refused after its admission",
        "promise 2",
        (
            "requests/admit.c",
            "mc_reply_admitted(core, request);",
            "{ MC_TRY(mc_room_check_request(core, requester->client, cost, cost, err)); "
            "mc_reply_admitted(core, request); }",
        ),
    ),
    (
        "a busy worker is left out of a cast",
        "promise 2",
        (
            "workers/queue.c",
            "DL_APPEND(queue->tasks, task);",
            "if (task > task->request->tasks && queue->unsent && task->request->header->mode == "
            "MC_MODE_CAST) { task->state = MC_TASK_DONE; task->request->unfinished--; "
            "task->request->refs--; return; } DL_APPEND(queue->tasks, task);",
        ),
    ),
    (
        "a new request jumps a worker's queue",
        "the order rule",
        (
            "workers/queue.c",
            "DL_APPEND(queue->tasks, task);",
            "if (queue->unsent) { DL_PREPEND_ELEM(queue->tasks, queue->unsent, task); "
            "queue->unsent = task; } else DL_APPEND(queue->tasks, task);",
        ),
    ),
    (
        "a rank's end leaves its peers in their collective",
        "promise 3",
        ("calls/rendezvous.c", "if (!request->exchanging && !failed_inside)", "if (true)"),
    ),
    (
        "ranks in different groups wait for each other",
        "promise 3",
        ("calls/rendezvous.c", "request->exchanging < request->unfinished", "true"),
    ),
    (
        "retries never run out",
        "promise 4",
        ("requests/retry.c", "request->retries_used += !lost->is_blameless;", ""),
    ),
    (
        "any failure is retried",
        "promise 4",
        ("requests/retry.c", "lost->fault.code != MC_WORKER_LOST ||", ""),
    ),
    (
        "a failed request is kept",
        "promise 4",
        ("requests/request.c", "request->kept && !request->first_fault", "request->kept"),
    ),
    (
        "a kept request runs again and again",
        "promise 4",
        ("requests/replay_log.c", "entry->number > after", "entry->number >= after"),
    ),
    (
        "a call that waits in a queue takes the short form",
        "has another call's header",
        ("calls/call_records.c", "!mc_queue_would_send(worker, bytes)", "bytes == 0"),
    ),
    (
        "a `?` that stores something loses its place",
        "the order rule",
        ("requests/admit.c", " || stores(keys, target)", ""),
    ),
    (
        "a client's own order is not kept",
        "the order rule",
        ("dispatch/lines.c", "first = lane ? lane->requests : NULL;", "first = NULL;"),
    ),
    (
        "a write gets between a failed batch and its rerun",
        "the order rule",
        ("dispatch/batch.c", "return worker->program_batches &&", "return false &&"),
    ),
    (
        "a lower priority takes a worker for which a higher one waits",
        "rule is broken",
        (
            "dispatch/lines.c",
            "own->key.priority ? other->requests : NULL",
            "own->key.priority ? NULL : NULL",
        ),
    ),
    (
        "a client keeps its turn",
        "the fairness rule",
        ("dispatch/dispatch.c", "mc_lines_end_turn(request);", ""),
    ),
    (
        "a client gets a turn for each of its selections",
        "the fairness rule",
        ("dispatch/lines.c", "move_to_back(lines, other);", "(void)other;"),
    ),
    (
        "a batch joins rows of different widths",
        "the batch rule",
        ("dispatch/batch_gather.c", "row_shape(scratch, x.tensor)", "mc_nil()"),
    ),
    (
        "a batch grows past its max",
        "the batch rule",
        ("dispatch/batch_gather.c", "== request->batch.rule.max", "> request->batch.rule.max"),
    ),
    (
        "one bad request fails its whole batch",
        "the batch rule",
        ("dispatch/batch.c", "runs_again = prepare_rerun(batch)", "runs_again = false"),
    ),
    (
        "a member gets another's result",
        "promise 1",
        ("dispatch/batch.c", '"results").items[member->batch.index]', '"results").items[0]'),
    ),
    (
        "a lone request waits past wait_ms",
        "has no reply",
        ("dispatch/batch_gather.c", "/ 1000 + wait_ms", "/ 1000 + 2 * wait_ms"),
    ),
    (
        "a frozen worker is noticed late",
        "the frozen rank",
        ("workers/watchdog.c", "SILENT_BEATS = ", "SILENT_BEATS = 2 + "),
    ),
    (
        "a stuck worker is never killed",
        "the stuck rank",
        ("workers/watchdog.c", "if (is_stuck(core, worker))", "if (false)"),
    ),
    (
        "a busy worker is killed before its deadline",
        "killed without cause",
        ("workers/watchdog.c", ">= task->request->deadline_ms", ">= 0"),
    ),
    (
        "one client may fill the queue",
        "no refusals for client_bytes",
        ("requests/room.c", "return check_share(core, client, cost, err);", "return MC_OK;"),
    ),
]

# The same, for the simulation in restart/.
RESTART_PLANTS = [
    (
        "an old worker is stopped before it has drained",
        "rule is broken",
        ("restart/rolling.c", "return !worker->queue.tasks && ", "return "),
    ),
    (
        "a held rank refuses requests",
        "the service rule",
        (
            "requests/target.c",
            "!mc_worker_is_available(worker)",
            "worker->life.state != MC_WORKER_UP",
        ),
    ),
    (
        "a successor misses what was kept while it loaded",
        "the state rule",
        ("restart/rolling.c", "if (!successor->queue.tasks)", "if (false)"),
    ),
    (
        "a successor skips a kept request that ends late",
        "the state rule",
        ("workers/start.c", "!(worker->is_spare && mc_replay", "!(false && mc_replay"),
    ),
    (
        "a rank changes over while a keep is pending on its peers",
        "the service rule",
        ("restart/rolling.c", "worker, MC_NEVER);", "worker, 0);"),
    ),
    (
        "a team is replaced rank by rank",
        "the team rule",
        ("restart/rolling.c", "worker->team == first->team", "worker == first"),
    ),
    (
        "drain_first is ignored",
        "the room rule",
        ("restart/rolling.c", "return config->drain_first || ", "return "),
    ),
    (
        "a restart answers before the old workers have gone",
        "rule is broken",
        (
            "restart/rolling.c",
            "if (spare && spare->life.launched",
            "if (false && spare->life.launched",
        ),
    ),
    (
        "an old version's ops stay on offer",
        "the outcome rule",
        ("workers/op_lists.c", "if (list->offered_by && scratch)", "if (scratch)"),
    ),
    (
        "a collective op is aborted on the ranks that are late",
        "the service rule",
        ("calls/collective_op.c", "return task->is_inside && may_be", "return false && may_be"),
    ),
    (
        "ranks that end a collective op unevenly go on",
        "the collective rule",
        ("calls/collective_op.c", "op->is_uneven = true;", "op->is_uneven = false;"),
    ),
    (
        "ranks that fail alike are restarted",
        "rule is broken",
        ("calls/collective_op.c", "return fault.code == op->fault.code", "return false"),
    ),
]

CHANGES = "reload/mesh_changes.c"
RELOAD_PLANTS = [
    (
        "a changed program is run by its old name",
        "the admitting config",
        ("reload/programs.c", "core->config == core->first_config &&", "true &&"),
    ),
    (
        "a new worker is welcomed with the newest programs",
        "the admitting config",
        ("workers/hello.c", "core->first_config->programs", "config->programs"),
    ),
    (
        "a result is judged by the newest limits",
        "no failure",
        ("requests/room.c", "(core, &request->config->limits,", "(core, &core->config->limits,"),
    ),
    (
        "leaving ranks do not wait for admitted requests",
        "exit status",
        (CHANGES, "change->leaving && !change->old_requests;", "change->leaving;"),
    ),
    (
        "a removed mesh's requests are not dispatched",
        "no failure",
        ("dispatch/dispatch.c", "core->meshes, core->reload.unlisted}", "core->meshes}"),
    ),
    (
        "a sharded mesh is resized in place",
        "the admitting config",
        (CHANGES, "!start_depends_on_size(to)", "true"),
    ),
    (
        "the switch does not wait for new workers",
        "is broken",
        (CHANGES, "        status = MC_UNAVAILABLE;\n", ""),
    ),
    (
        "a kept request is left out of the check",
        "checking first",
        (CHANGES, "MC_TRY(check_kept(core, mesh, next, err));", ""),
    ),
    (
        "a request may be kept while its mesh is resized",
        "kept requests",
        (CHANGES, "if (!core->reload.next || keeps_shape", "if (true || keeps_shape"),
    ),
    (
        "a failed reload is not rolled back",
        "all or nothing",
        (CHANGES, "change->rolls_back |= change->is_restarting;", ""),
    ),
    (
        "every mesh is restarted",
        "touching nothing else",
        ("restart/rolling.c", "!mc_mesh_same_workers(worker->config, config)", "true"),
        (CHANGES, "? KEPT : RESTARTED", "? RESTARTED : RESTARTED"),
    ),
    (
        "a failed reload leaves its new mesh running",
        "is broken",
        (CHANGES, "== MC_MESH_JOINING)\n            dismiss(core, mesh);", "== MC_MESH_JOINING);"),
    ),
    (
        "workers hold on to old configs",
        "cleaning up",
        (CHANGES, "set_config(&worker->config, to);", ";"),
    ),
]

DELIVER, CONTROL = "../pipeline/deliver.c", "../pipeline/control.c"
PIPELINE_PLANTS = [
    (
        "a full output is passed by",
        "rule of fates",
        (DELIVER, "when_full == MC_WHEN_FULL_WAIT)", "when_full == MC_WHEN_FULL_LATEST)"),
    ),
    (
        "an output that was full makes the others get a message again",
        "rule of order",
        (DELIVER, "is_for_outputs && !item->written &&", "is_for_outputs &&"),
    ),
    (
        "a filtered message counts as out",
        "rule of fates",
        (DELIVER, "pipeline->filtered++;", "pipeline->out++;"),
    ),
    (
        "a full output is not tried again",
        "rule of progress",
        (DELIVER, "pipeline->blocked = true;\n            pipeline->waits", "pipeline->waits"),
    ),
    (
        "a step with `into` loses what the earlier ones put in meta",
        "rule of values",
        ("../pipeline/results.c", "!mc_map_has_key(more, key.bytes)", "i == 0"),
    ),
    (
        "a stateful step goes on after a restart",
        "rule of state",
        ("clients/intake.c", "step->stops_on_restart && target.stateful", "false"),
    ),
    (
        "a pause is ignored",
        "rule of intake",
        ("../pipeline/pipeline.c", "(!pipeline->is_paused ||", "(true ||"),
    ),
    (
        "runs may fill the memory",
        "rule of intake",
        (CONTROL, "pipeline->run_bytes < share", "true"),
    ),
    (
        "a run's deadline waits behind a later one",
        "rule of replies",
        ("clients/deferred_reply.c", "before->deadline_ms > reply->deadline_ms", "false"),
    ),
    (
        "a tap sees another step's message",
        "rule of",
        (CONTROL, "waiting->steps_done != steps_done", "waiting->steps_done != steps_done / 2"),
    ),
]


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def simulate(program, edits):
    """The simulation's complaint about the core with these edits, or None."""
    for path in (SOURCE / "broker").rglob("*.c"):
        if path.read_text() != (text := (ROOT / path.relative_to(SOURCE)).read_text()):
            path.write_text(text)
    for name, old, new in edits:
        path = SOURCE / "broker/core" / name
        text = path.read_text()
        if text.count(old) != 1:
            return f"THE PLANT NO LONGER APPLIES: {name} has {old!r} {text.count(old)} times"
        path.write_text(text.replace(old, new))
    run("cmake", "--build", BUILD, "-j", str(os.cpu_count()), "--target", program)
    done = subprocess.run(
        [BUILD / program],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={"MESHCAST_REQUESTS": "100000", **os.environ},
    )
    errors = [line for line in done.stdout.splitlines() if "ERROR" in line]
    return (errors or [f"exit status {done.returncode}"])[0] if done.returncode else None


def main():
    shutil.rmtree(SOURCE, ignore_errors=True)
    for name in run("git", "-C", ROOT, "ls-files").splitlines():
        (SOURCE / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, SOURCE / name)
    run("cmake", "-S", SOURCE, "-B", BUILD, "-DMESHCAST_TESTS=ON", "-DMESHCAST_CUDA=OFF")
    suites = {
        "test_broker_simulation": PLANTS,
        "test_broker_restart": RESTART_PLANTS,
        "test_broker_reload": RELOAD_PLANTS,
        "test_broker_pipeline": PIPELINE_PLANTS,
    }
    suites = {name: suites[name] for name in sys.argv[1:] or suites}
    for program in suites:
        if complaint := simulate(program, []):
            sys.exit(f"{program} fails with nothing planted: {complaint}")
    plants = [(program, plant) for program in suites for plant in suites[program]]
    missed = 0
    for program, (what, expected, *edits) in plants:
        complaint = simulate(program, edits) or "the simulation passes"
        missed += expected not in complaint
        verdict = "caught" if expected in complaint else "MISSED"
        print(f"{verdict}: {what}\n        {complaint[:150]}", flush=True)
    print(f"{len(plants) - missed} of {len(plants)} caught")
    sys.exit(missed > 0)


if __name__ == "__main__":
    main()
