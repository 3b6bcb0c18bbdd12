use amqprs::BasicProperties;
use eventfan_amqp::{Broker, Consumer, Incoming, Name};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::service::{DEADLINE, Service, port, unique, url};

#[tokio::test]
#[ignore = "needs scripts/services"]
async fn only_what_was_kept_leaves_the_queue() {
    let (service, name) = (Service::connect(port()).await, unique("input"));
    service.declare(&name).await;
    for n in 0..500 {
        service
            .send(
                &name,
                BasicProperties::default().with_message_id(&n.to_string()),
                "{}",
            )
            .await;
    }
    let broker = Broker::new(
        &url(port()).into(),
        None,
        &<_>::default(),
        <_>::default(),
        "test".into(),
    )
    .unwrap();
    let (queue, stop) = (
        Name::try_from(name.clone()).unwrap(),
        CancellationToken::new(),
    );
    let problem = &Mutex::default();
    let consumer = Consumer {
        broker: &broker,
        queue: &queue,
        prefetch: 32,
        exclusive: true,
        until_empty: true,
        problem,
        bookmark: None,
    };
    let all_wait = async || {
        while service.declare(&name).await < 500 {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(DEADLINE, all_wait()).await.unwrap();

    let taken = CancellationToken::new();
    let never_keep = |_| async {
        taken.cancel();
        std::future::pending().await
    };
    assert!(
        taken
            .run_until_cancelled(consumer.run(&stop, never_keep))
            .await
            .is_none()
    );
    tokio::time::timeout(DEADLINE, all_wait())
        .await
        .expect("what was not kept goes back");

    let kept = Mutex::new(Vec::<Incoming>::new());
    consumer
        .run(&stop, |batch| async { kept.lock().extend(batch) })
        .await;
    assert!(
        kept.into_inner()
            .into_iter()
            .map(|message| message.message_id.unwrap())
            .eq((0..500).map(|n| n.to_string()))
    );
    assert_eq!(service.declare(&name).await, 0);
}
