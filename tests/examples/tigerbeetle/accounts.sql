-- A two-phase ledger that answers as TigerBeetle does. Each request is given a status, and only `created` has effects.
-- The largest id and amount is 10^18, and time ends with the year 2199.

CREATE STREAM new_accounts (
    id BIGINT, debits_pending BIGINT, debits_posted BIGINT, credits_pending BIGINT, credits_posted BIGINT,
    user_data_128 BIGINT, user_data_64 BIGINT, user_data_32 BIGINT, reserved BIGINT, ledger BIGINT, code BIGINT,
    flags TEXT, padding BIGINT, stamp BIGINT
);

CREATE OUTPUT WINDOW accounts (
    id BIGINT PRIMARY KEY, user_data_128 BIGINT, user_data_64 BIGINT, user_data_32 BIGINT, ledger BIGINT, code BIGINT,
    flags TEXT
);

CREATE VIEW account_verdicts AS
SELECT n.*, CASE
    WHEN n.stamp <> 0 THEN 'timestamp_must_be_zero'
    WHEN n.reserved <> 0 THEN 'reserved_field'
    WHEN n.padding <> 0 THEN 'reserved_flag'
    WHEN n.id = 0 THEN 'id_must_not_be_zero'
    WHEN n.id = 1000000000000000000 THEN 'id_must_not_be_int_max'
    WHEN n.flags <> e.flags THEN 'exists_with_different_flags'
    WHEN n.user_data_128 <> e.user_data_128 THEN 'exists_with_different_user_data_128'
    WHEN n.user_data_64 <> e.user_data_64 THEN 'exists_with_different_user_data_64'
    WHEN n.user_data_32 <> e.user_data_32 THEN 'exists_with_different_user_data_32'
    WHEN n.ledger <> e.ledger THEN 'exists_with_different_ledger'
    WHEN n.code <> e.code THEN 'exists_with_different_code'
    WHEN e.id IS NOT NULL THEN 'exists'
    WHEN n.flags LIKE '%D<C%C<D%' THEN 'flags_are_mutually_exclusive'
    WHEN n.debits_pending <> 0 THEN 'debits_pending_must_be_zero'
    WHEN n.debits_posted <> 0 THEN 'debits_posted_must_be_zero'
    WHEN n.credits_pending <> 0 THEN 'credits_pending_must_be_zero'
    WHEN n.credits_posted <> 0 THEN 'credits_posted_must_be_zero'
    WHEN n.ledger = 0 THEN 'ledger_must_not_be_zero'
    WHEN n.code = 0 THEN 'code_must_not_be_zero'
    ELSE 'created' END AS status
FROM new_accounts n LEFT JOIN accounts e ON e.id = n.id;

INSERT INTO accounts
SELECT id, user_data_128, user_data_64, user_data_32, ledger, code, flags FROM account_verdicts WHERE status = 'created';

-- Opening balances are posted here directly. An account is closed while its `closings` add up to more than zero.
CREATE STREAM moves (
    account BIGINT, debits_pending BIGINT, debits_posted BIGINT, credits_pending BIGINT, credits_posted BIGINT,
    closings BIGINT
);

INSERT INTO moves SELECT id, 0, 0, 0, 0, IF(flags LIKE '%CLSD%', 1, 0) FROM account_verdicts WHERE status = 'created';

CREATE VIEW balances AS
SELECT account, SUM(debits_pending) AS debits_pending, SUM(debits_posted) AS debits_posted,
       SUM(credits_pending) AS credits_pending, SUM(credits_posted) AS credits_posted, SUM(closings) > 0 AS is_closed
FROM moves GROUP BY account;

CREATE LOCAL VIEW standing AS
SELECT b.*, a.ledger, a.flags FROM accounts a JOIN balances b ON b.account = a.id;
