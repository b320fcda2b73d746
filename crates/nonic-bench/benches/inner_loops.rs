//! The code that runs for every packet or message, on one core.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use nonic::raw::{Operation, Psn, Qpn, Sge, Transport};
use nonic_bench::probe::station::{self, Station};
use nonic_bench::probe::{Fabric, Untouched};
use nonic_os::ring::{Control, Frame, Ring, Slot};
use nonic_proto::transport::{Body, Packet, Position};
use nonic_wire::{Envelope, decode, encode, header};

criterion_group!(benches, packets, ring, verbs);
criterion_main!(benches);

fn packets(criterion: &mut Criterion) {
    let envelope = Envelope { source: ([10, 0, 0, 1], 50_000).into(), destination: [10, 0, 0, 2].into() };
    let body = Body::Send { position: Position::Only, tag: None };
    let empty = Packet::new(Transport::Rc, Qpn::truncate(0x1234), Psn::truncate(7), body);
    criterion.bench_function("packet/header", |bencher| bencher.iter(|| header(black_box(&empty))));

    let mut group = criterion.benchmark_group("packet");
    for length in [8, 1024, 4096] {
        let (packet, payload) = (Packet { length, ..empty }, vec![0x5a; length as usize]);
        let (head, datagram) = (header(&packet), encode(&envelope, &packet, &payload));
        group.throughput(Throughput::Bytes(length.into()));
        group.bench_function(BenchmarkId::new("icrc", length), |bencher| {
            bencher.iter(|| envelope.trailer(0, &head, payload.len(), |add| add(black_box(&payload))))
        });
        group.bench_function(BenchmarkId::new("build", length), |bencher| {
            bencher.iter(|| encode(&envelope, black_box(&packet), &payload))
        });
        // With a wrong guess at the IPv4 ID, the receiver has to solve for it.
        for (name, guess) in [("parse", 0), ("parse_solving_id", 1)] {
            group.bench_function(BenchmarkId::new(name, length), |bencher| {
                bencher.iter(|| decode(&envelope, guess, black_box(&datagram)).unwrap())
            });
        }
    }
}

fn ring(criterion: &mut Criterion) {
    let (control, slots): (Control, [Slot; 32]) = Default::default();
    let (ring, frame, mut position) = (Ring { control: &control, slots: &slots }, Frame::default(), 0u32);
    criterion.bench_function("ring/publish_take_acknowledge", |bencher| {
        bencher.iter(|| {
            ring.publish(position, black_box(&frame));
            let taken = ring.frame(position).unwrap();
            position = position.wrapping_add(1);
            control.acknowledge(position);
            (taken, control.verdict())
        })
    });
}

fn verbs(criterion: &mut Criterion) {
    let fabric = Fabric::start().unwrap();
    let pd = station::open(&fabric).unwrap();
    let mut station = Station::looped(&pd).unwrap();
    let (source, target) = (Sge { length: 8, ..station.slot(0, 0).0 }, station.slot(1, 0).1);

    criterion.bench_function("post_and_poll/inline_send", |bencher| {
        bencher.iter(|| station.send(0, 1).and_then(|()| station.receive()).unwrap())
    });
    criterion.bench_function("post_and_poll/write", |bencher| {
        let write = Operation::Write(target, None);
        bencher.iter(|| station.post(0, write, &[source]).and_then(|()| station.poll()).unwrap())
    });
    // The check cannot be called alone. Each piece of a SEND adds one, and a copy of two bytes.
    for pieces in [1, 4] {
        let sges = vec![Sge { length: 2, ..source }; pieces];
        criterion.bench_function(&format!("key_check/send_of_{pieces}"), |bencher| {
            bencher.iter(|| {
                station.post(0, Operation::Send(None), &sges).and_then(|()| station.receive()).unwrap()
            })
        });
    }
    for (name, bytes) in [("4KiB", 4 << 10), ("16GiB", 16 << 30)] {
        let memory = Untouched::map(bytes).unwrap();
        criterion.bench_function(&format!("registration/{name}"), |bencher| {
            bencher.iter(|| memory.register_briefly(&pd).unwrap())
        });
    }
}
