"""History: rule changes, new views and restating, all by one replay beside the live pass.

timeline     the revisions so far, and from them the rules in force at each commit
standing     a logged entry, as events whose verdicts stand
replay       the log once more, under a timeline
adjustments  where the replay's streams differ from those that were published
differences  and where its windows do
rework       one attempt at a revision, up to the swap
reviser      when to make one, and how the running service goes along with it
"""
