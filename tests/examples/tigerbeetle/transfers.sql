-- One event is a chain of linked transfers, most often of one. They take turns, so that each sees the effects of
-- those before it.
CREATE STREAM chains (
    ts TIMESTAMP NOT NULL,
    length BIGINT NOT NULL,
    links STRUCT(
        place BIGINT, id BIGINT, debit BIGINT, credit BIGINT, amount BIGINT, pending_id BIGINT, user_data_128 BIGINT,
        user_data_64 BIGINT, user_data_32 BIGINT, timeout BIGINT, ledger BIGINT, code BIGINT, flags TEXT,
        padding BIGINT, stamp BIGINT
    )[]
) WITH (event_time = ts);

CREATE LOCAL WINDOW chain (
    ts TIMESTAMP, length BIGINT, place BIGINT PRIMARY KEY, id BIGINT, debit BIGINT, credit BIGINT, amount BIGINT,
    pending_id BIGINT, user_data_128 BIGINT, user_data_64 BIGINT, user_data_32 BIGINT, timeout BIGINT, ledger BIGINT,
    code BIGINT, flags TEXT, padding BIGINT, stamp BIGINT
);
CREATE LOCAL STREAM turns (place BIGINT) WITH (max_depth = 16);

INSERT INTO chain
SELECT c.ts, c.length, l.place, l.id, l.debit, l.credit, l.amount, l.pending_id, l.user_data_128, l.user_data_64,
       l.user_data_32, l.timeout, l.ledger, l.code, l.flags, l.padding, l.stamp
FROM chains c, UNNEST(c.links) AS t(l);
INSERT INTO turns SELECT 1 FROM chains;

CREATE OUTPUT WINDOW transfers (
    id BIGINT PRIMARY KEY, debit BIGINT, credit BIGINT, amount BIGINT, pending_id BIGINT, user_data_128 BIGINT,
    user_data_64 BIGINT, user_data_32 BIGINT, timeout BIGINT, ledger BIGINT, code BIGINT, flags TEXT, settled TEXT
);
CREATE OUTPUT WINDOW holds (
    id BIGINT PRIMARY KEY, ts TIMESTAMP, deadline TIMESTAMP, debit BIGINT, credit BIGINT, amount BIGINT, flags TEXT
) WITH (event_time = ts, expires_at = deadline);

-- A transfer that posts or voids a hold takes from it whatever it leaves at zero.
CREATE LOCAL VIEW asked AS
SELECT t.ts, t.length, t.place, t.id, t.pending_id, t.timeout, t.flags, t.padding, t.stamp,
       t.flags LIKE '%PEN%' AS is_pending, t.flags LIKE '%POS%' AS posts, t.flags LIKE '%VOI%' AS voids,
       posts OR voids AS settles, t.flags LIKE '%BDR%' OR t.flags LIKE '%BCR%' AS is_balancing,
       t.flags LIKE '%CDR%' OR t.flags LIKE '%CCR%' AS is_closing,
       COALESCE(NULLIF(t.debit, 0), p.debit, 0) AS debit,
       COALESCE(NULLIF(t.credit, 0), p.credit, 0) AS credit,
       COALESCE(NULLIF(t.ledger, 0), p.ledger, 0) AS ledger,
       COALESCE(NULLIF(t.code, 0), p.code, 0) AS code,
       COALESCE(NULLIF(t.user_data_128, 0), p.user_data_128, 0) AS user_data_128,
       COALESCE(NULLIF(t.user_data_64, 0), p.user_data_64, 0) AS user_data_64,
       COALESCE(NULLIF(t.user_data_32, 0), p.user_data_32, 0) AS user_data_32,
       IF(t.amount = IF(voids, 0, 1000000000000000000), COALESCE(p.amount, t.amount), t.amount) AS most
FROM turns u JOIN chain t ON t.place = u.place
LEFT JOIN transfers p ON p.id = t.pending_id AND (t.flags LIKE '%POS%' OR t.flags LIKE '%VOI%');

CREATE VIEW verdicts AS
SELECT t.*,
    -- A balancing transfer moves no more than would bring its account to zero.
    CAST(GREATEST(0, LEAST(
        t.most,
        IF(t.flags LIKE '%BDR%', d.credits_posted - d.debits_posted - d.debits_pending, t.most),
        IF(t.flags LIKE '%BCR%', c.debits_posted - c.credits_posted - c.credits_pending, t.most)
    )) AS BIGINT) AS moved,
    t.ts + NULLIF(t.timeout, 0) * INTERVAL '1 second' AS expiry,
    1000000000000000000 - moved AS room,
    CASE
        WHEN t.stamp <> 0 THEN 'timestamp_must_be_zero'
        WHEN t.padding <> 0 THEN 'reserved_flag'
        WHEN t.id = 0 THEN 'id_must_not_be_zero'
        WHEN t.id = 1000000000000000000 THEN 'id_must_not_be_int_max'
        WHEN f.id IS NOT NULL THEN 'id_already_failed'
        WHEN e.id IS NOT NULL THEN CASE
            WHEN t.flags <> e.flags THEN 'exists_with_different_flags'
            WHEN t.pending_id <> e.pending_id THEN 'exists_with_different_pending_id'
            WHEN t.timeout <> e.timeout THEN 'exists_with_different_timeout'
            WHEN t.debit <> e.debit THEN 'exists_with_different_debit_account_id'
            WHEN t.credit <> e.credit THEN 'exists_with_different_credit_account_id'
            WHEN t.most < e.amount OR (t.most > e.amount AND NOT t.is_balancing) THEN 'exists_with_different_amount'
            WHEN t.user_data_128 <> e.user_data_128 THEN 'exists_with_different_user_data_128'
            WHEN t.user_data_64 <> e.user_data_64 THEN 'exists_with_different_user_data_64'
            WHEN t.user_data_32 <> e.user_data_32 THEN 'exists_with_different_user_data_32'
            WHEN t.ledger <> e.ledger THEN 'exists_with_different_ledger'
            WHEN t.code <> e.code THEN 'exists_with_different_code'
            ELSE 'exists' END
        WHEN t.settles THEN CASE
            WHEN (t.posts AND t.voids) OR t.is_pending OR t.is_balancing OR t.is_closing
                THEN 'flags_are_mutually_exclusive'
            WHEN t.pending_id = 0 THEN 'pending_id_must_not_be_zero'
            WHEN t.pending_id = 1000000000000000000 THEN 'pending_id_must_not_be_int_max'
            WHEN t.pending_id = t.id THEN 'pending_id_must_be_different'
            WHEN t.timeout <> 0 THEN 'timeout_reserved_for_pending_transfer'
            WHEN p.id IS NULL THEN 'pending_transfer_not_found'
            WHEN p.flags NOT LIKE '%PEN%' THEN 'pending_transfer_not_pending'
            WHEN t.debit <> p.debit THEN 'pending_transfer_has_different_debit_account_id'
            WHEN t.credit <> p.credit THEN 'pending_transfer_has_different_credit_account_id'
            WHEN t.ledger <> p.ledger THEN 'pending_transfer_has_different_ledger'
            WHEN t.code <> p.code THEN 'pending_transfer_has_different_code'
            WHEN t.most > p.amount THEN 'exceeds_pending_transfer_amount'
            WHEN t.voids AND t.most < p.amount THEN 'pending_transfer_has_different_amount'
            WHEN p.settled IS NOT NULL THEN 'pending_transfer_already_' || p.settled
            WHEN h.id IS NULL THEN 'pending_transfer_expired'
            WHEN t.posts AND d.is_closed THEN 'debit_account_already_closed'
            WHEN t.posts AND c.is_closed THEN 'credit_account_already_closed'
            ELSE 'created' END
        WHEN t.debit = 0 THEN 'debit_account_id_must_not_be_zero'
        WHEN t.debit = 1000000000000000000 THEN 'debit_account_id_must_not_be_int_max'
        WHEN t.credit = 0 THEN 'credit_account_id_must_not_be_zero'
        WHEN t.credit = 1000000000000000000 THEN 'credit_account_id_must_not_be_int_max'
        WHEN t.debit = t.credit THEN 'accounts_must_be_different'
        WHEN t.pending_id <> 0 THEN 'pending_id_must_be_zero'
        WHEN t.timeout <> 0 AND NOT t.is_pending THEN 'timeout_reserved_for_pending_transfer'
        WHEN t.is_closing AND NOT t.is_pending THEN 'closing_transfer_must_be_pending'
        WHEN t.ledger = 0 THEN 'ledger_must_not_be_zero'
        WHEN t.code = 0 THEN 'code_must_not_be_zero'
        WHEN d.account IS NULL THEN 'debit_account_not_found'
        WHEN c.account IS NULL THEN 'credit_account_not_found'
        WHEN d.ledger <> c.ledger THEN 'accounts_must_have_the_same_ledger'
        WHEN t.ledger <> d.ledger THEN 'transfer_must_have_the_same_ledger_as_accounts'
        WHEN d.is_closed THEN 'debit_account_already_closed'
        WHEN c.is_closed THEN 'credit_account_already_closed'
        WHEN t.is_pending AND d.debits_pending > room THEN 'overflows_debits_pending'
        WHEN t.is_pending AND c.credits_pending > room THEN 'overflows_credits_pending'
        WHEN d.debits_posted > room THEN 'overflows_debits_posted'
        WHEN c.credits_posted > room THEN 'overflows_credits_posted'
        WHEN d.debits_pending + d.debits_posted > room THEN 'overflows_debits'
        WHEN c.credits_pending + c.credits_posted > room THEN 'overflows_credits'
        WHEN expiry > TIMESTAMP '2200-01-01' THEN 'overflows_timeout'
        WHEN d.flags LIKE '%D<C%' AND d.debits_pending + d.debits_posted + moved > d.credits_posted
            THEN 'exceeds_credits'
        WHEN c.flags LIKE '%C<D%' AND c.credits_pending + c.credits_posted + moved > c.debits_posted
            THEN 'exceeds_debits'
        ELSE 'created'
    END AS status
FROM asked t
LEFT JOIN failed f ON f.id = t.id
LEFT JOIN transfers e ON e.id = t.id
LEFT JOIN transfers p ON p.id = t.pending_id
LEFT JOIN holds h ON h.id = t.pending_id
LEFT JOIN standing d ON d.account = t.debit
LEFT JOIN standing c ON c.account = t.credit;

-- A failure in a longer chain rejects the event, which undoes the links before it.
CREATE STREAM answers (id BIGINT, status TEXT, link BIGINT);
INSERT INTO answers SELECT id, status, IF(length > 1, place, NULL) FROM verdicts;
CREATE CHECK all_or_none ON answers (status = 'created' OR link IS NULL);

-- A failure that a later retry might get past uses up its id. A rejected event leaves nothing behind, so whoever sent
-- a chain that was undone posts its failure to `answers`.
CREATE LOCAL WINDOW failed (id BIGINT PRIMARY KEY);
INSERT INTO failed SELECT id FROM answers
WHERE status LIKE '%not_found' OR status LIKE '%already_closed' OR status IN ('exceeds_credits', 'exceeds_debits');

CREATE LOCAL VIEW created AS SELECT * FROM verdicts WHERE status = 'created';

INSERT INTO transfers
SELECT id, debit, credit, moved, pending_id, user_data_128, user_data_64, user_data_32, timeout, ledger, code, flags,
       NULL
FROM created;
INSERT INTO transfers (id, settled, _op)
SELECT pending_id, IF(posts, 'posted', 'voided'), 'update' FROM created WHERE settles;

INSERT INTO holds SELECT id, ts, expiry, debit, credit, moved, flags FROM created WHERE is_pending;
INSERT INTO holds (id, _op) SELECT pending_id, 'delete' FROM created WHERE settles;

-- A hold counts from when it comes until it goes, whether it is settled or expires.
CREATE LOCAL VIEW held AS SELECT debit, credit, amount, flags, IF(_op = 'insert', 1, -1) AS way FROM changes(holds);

INSERT INTO moves
SELECT debit, way * amount, 0, 0, 0, IF(flags LIKE '%CDR%', way, 0) FROM held
UNION ALL
SELECT credit, 0, 0, way * amount, 0, IF(flags LIKE '%CCR%', way, 0) FROM held;

INSERT INTO moves
SELECT debit, 0, moved, 0, 0, 0 FROM created WHERE NOT (is_pending OR voids)
UNION ALL
SELECT credit, 0, 0, 0, moved, 0 FROM created WHERE NOT (is_pending OR voids);

-- A hold's moves are two rounds away, so the next turn goes by way of one more stream.
CREATE LOCAL STREAM waiting (place BIGINT) WITH (max_depth = 16);
INSERT INTO waiting SELECT place + 1 FROM created WHERE place < length;
INSERT INTO turns SELECT place FROM waiting;
