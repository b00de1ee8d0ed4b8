//! Random questions during and after a random workload, judged by what etcd really stored.
//!
//! `WHODID_TEST_SEED` chooses the workload, the faults and the questions, but not how they interleave.
//! `WHODID_TEST_SECONDS` is how long the workload runs.

mod etcd;
mod faults;
mod headline;
mod question;
mod truth;
mod verdict;
mod workload;

use std::{
    env,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use lab::{cluster::Cluster, dice::Dice, needs_root};

use self::{
    etcd::Etcd,
    faults::Agent,
    question::{Answer, Question},
    verdict::Verdict,
    workload::{Lane, NAMESPACES, Request},
};

const ASKERS: usize = 3;
const QUESTIONS_AFTERWARDS: usize = 40;

fn setting(name: &str, default: u64) -> Result<u64> {
    env::var(name).map_or(Ok(default), |value| value.parse().with_context(|| format!("{name} is not a number")))
}

#[test]
fn no_complete_answer_lacks_a_write_and_no_headline_names_the_wrong_person() -> Result<()> {
    needs_root!();
    let (seed, seconds) = (setting("WHODID_TEST_SEED", 1)?, setting("WHODID_TEST_SECONDS", 30)?);
    let mut dice = Dice::new(seed);
    // A static executable is the quickest to attach to. An Event that expired would be nobody's write.
    let cluster = Cluster::with_flags("1.32.3", &["--event-ttl=1000h"])?;
    let (etcd, folder) = (Etcd::of(&cluster.base)?, cluster.base.fresh_path("data"));
    let requests = Mutex::<Vec<Request>>::default();
    let lanes = NAMESPACES.iter().map(|namespace| Lane::new(&cluster, &etcd, namespace, dice.fork(), &requests));
    let lanes = lanes.collect::<Result<Vec<_>>>()?;
    let watch = etcd.watch()?;
    let mut agent = Agent::start(&cluster, &folder, dice.fork())?;

    let end = Instant::now() + Duration::from_secs(seconds);
    let ask = |mut dice: Dice| -> Result<Vec<Answer>> {
        let mut answers = vec![];
        while Instant::now() < end {
            thread::sleep(dice.millis(0..200));
            let question = Question::about_the_latest(&mut dice, &requests.lock().unwrap());
            answers.extend(question.map(|question| question.ask(&folder)).transpose()?);
        }
        for _ in 0..QUESTIONS_AFTERWARDS {
            let question = Question::about_any(&mut dice, &requests.lock().unwrap());
            answers.extend(question.map(|question| question.ask(&folder)).transpose()?);
        }
        Ok(answers)
    };
    let answers = thread::scope(|scope| -> Result<_> {
        let mut others: Vec<_> = lanes.into_iter().map(|lane| scope.spawn(move || lane.run_until(end))).collect();
        let (stall_dice, base) = (dice.fork(), &cluster.base);
        others.push(scope.spawn(move || faults::stall_etcd_until(end, base, stall_dice)));
        let askers: Vec<_> = (0..ASKERS).map(|_| dice.fork()).map(|dice| scope.spawn(move || ask(dice))).collect();
        agent.restart_until(end)?;
        others.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))?;
        askers.into_iter().map(|asker| asker.join().expect("an asker panicked")).collect::<Result<Vec<_>>>()
    })?;

    let deeds = truth::join(requests.into_inner()?, watch.finish()?)?;
    let mut verdict = Verdict::default();
    answers.iter().flatten().for_each(|answer| verdict.judge(answer, &deeds));
    println!("seed {seed}, {} requests: {verdict}", deeds.len());
    assert!(verdict.missing.is_empty(), "complete answers lack writes");
    assert!(verdict.misnamed.is_empty(), "headlines name someone who did not do it");
    assert!(verdict.failed.is_empty(), "questions got no answer");
    assert!(verdict.proven * 10 >= verdict.asked, "too few answers were complete and had a write to show");
    assert!(verdict.proven_up_to_now >= 3, "too few answers were complete up to the moment of asking");
    assert!(verdict.names_checked * 20 >= verdict.asked, "too few headlines were understood");
    Ok(())
}
