//! Records that break assumptions about text.

use std::{ffi::CString, ptr};

use anyhow::Result;
use oncebox_harness::{NewRecord, TIMEOUT};
use oncebox_inbox::Selection;
use rdkafka::{
    bindings::rd_kafka_header_add,
    message::{Header, OwnedHeaders},
    producer::{BaseProducer, BaseRecord, Producer},
};

use crate::world::{World, record};

const ODD: &[u8] = b"\0\xff\xfe'\x1b[2J";

#[tokio::test]
async fn i10_odd_records_are_handled_or_set_aside_whole() -> Result<()> {
    let world = World::new(1).await?;
    let odd = |id: &[u8]| {
        NewRecord::new(ODD)
            .key(ODD)
            .header("id", id)
            .header("a", ODD)
            .null_header("a")
            .header("a", "")
    };
    world
        .produce([
            odd(ODD),
            odd(ODD),
            // The handler puts this header into its error text.
            odd(b"\0").header("do", ODD),
            NewRecord::default().key(ODD).id("waiting tombstone"),
            NewRecord::default().id("tombstone"),
            NewRecord::new("").key("").id("empty"),
            NewRecord::new("no id"),
            NewRecord::new("null id").null_header("id"),
            NewRecord::new("huge")
                .key(vec![b'k'; 300_000])
                .header("id", vec![b'i'; 300_000])
                .header("do", "reject"),
        ])
        .await?;
    produce_odd_header_names(&world)?;
    world.produce([record("next", 1)]).await?;
    let consumer = world.start()?;
    world.wait_for_commit(11).await?;

    assert_eq!(world.db.values("next").await?, ["1"]);
    assert_eq!(world.db.count("effects").await?, 4);
    let mut failed = world.db.failed().await?;
    failed.sort_by_key(|failed| failed.message.offset());
    assert_eq!(
        failed
            .iter()
            .map(|failed| failed.message.offset())
            .collect::<Vec<_>>(),
        [2, 6, 7, 8, 9]
    );
    let message = &failed[0].message;
    assert_eq!(
        (message.key(), message.payload(), failed[0].waiting),
        (Some(ODD), Some(ODD), 1)
    );
    let headers: [(&[u8], Option<&[u8]>); 5] = [
        (b"id", Some(b"\0")),
        (b"a", Some(ODD)),
        (b"a", None),
        (b"a", Some(b"")),
        (b"do", Some(ODD)),
    ];
    assert_eq!(message.headers().collect::<Vec<_>>(), headers);
    assert!(failed[0].error.contains("[2J") && !failed[0].error.contains(char::is_control));
    assert_eq!(failed[3].message.key().map(<[u8]>::len), Some(300_000));
    let names: Vec<_> = failed[4].message.headers().map(|(name, _)| name).collect();
    // librdkafka ends a name at its first NUL.
    assert_eq!(names, [&b"cut"[..], b"\xff\xfe"]);

    world.db.mend().await?;
    world.db.inbox().retry(&Selection::all()).await?;
    world.db.wait_for(7, "effects").await?;
    assert_eq!(world.db.count("effects where value is null").await?, 2);
    consumer.stop().await
}

/// rdkafka's safe interface takes only UTF-8 names.
#[expect(unsafe_code)]
fn produce_odd_header_names(world: &World<'_>) -> Result<()> {
    let headers = OwnedHeaders::new().insert(Header {
        key: "cut\0here",
        value: Some("v"),
    });
    let name = CString::new(*b"\xff\xfe")?;
    // SAFETY: A `BorrowedHeaders` reference is the pointer to librdkafka's list, which copies the name.
    unsafe {
        rd_kafka_header_add(
            ptr::from_ref(headers.as_borrowed()).cast_mut().cast(),
            name.as_ptr(),
            -1,
            ptr::null(),
            0,
        )
    };
    let producer: BaseProducer = world.kafka.client_config().create()?;
    producer
        .send(
            BaseRecord::<(), _>::to(&world.topic)
                .payload("odd names")
                .headers(headers),
        )
        .map_err(|(error, _)| error)?;
    Ok(producer.flush(TIMEOUT)?)
}
