// Places a graph in columns from left to right. An edge that passes a column has a lane there, so it crosses no box.

export const BOX = { width: 148, height: 58 };
const [COLUMN_GAP, ROW_GAP, LANE_HEIGHT, MARGIN, SWEEPS] = [52, 14, 0, 16, 12];

/** Gives the size, each name's `{x, y}`, and each edge with its `path`. */
export function layOut(names, edges) {
  const links = withoutLoops(names, edges);
  const ranks = ranksOf(names, links);
  const columns = Array.from({ length: Math.max(0, ...ranks.values()) + 1 }, () => []);
  const add = (rank, height) => {
    const slot = { rank, height, y: 0, before: [], after: [] };
    columns[rank].push(slot);
    return slot;
  };
  const boxes = new Map(names.map((name) => [name, add(ranks.get(name), BOX.height)]));
  const lanes = new Map(); // Edges of one kind from one box share them.
  for (const link of links) {
    link.slots = [boxes.get(link.from)];
    for (let rank = ranks.get(link.from) + 1; rank < ranks.get(link.to); rank++) {
      const key = `${link.from} ${link.edge.kind} ${link.isReversed} ${rank}`;
      if (!lanes.has(key)) lanes.set(key, add(rank, LANE_HEIGHT));
      link.slots.push(lanes.get(key));
    }
    link.slots.push(boxes.get(link.to));
    link.slots.slice(1).forEach((slot, index) => join(link.slots[index], slot));
  }
  const height = settle(columns);
  return {
    width: leftOf(columns.length - 1) + BOX.width + MARGIN,
    height,
    boxes: new Map([...boxes].map(([name, slot]) => [name, { x: leftOf(slot.rank), y: slot.y - BOX.height / 2 }])),
    edges: links.map((link) => ({ ...link.edge, isReversed: link.isReversed, path: pathOf(link) })),
  };
}

const leftOf = (rank) => MARGIN + rank * (BOX.width + COLUMN_GAP);

function join(left, right) {
  if (left.after.includes(right)) return;
  left.after.push(right);
  right.before.push(left);
}

/** An edge that would close a loop is turned round. Lookups come last, so that records flow to the right. */
function withoutLoops(names, edges) {
  const next = new Map(names.map((name) => [name, []]));
  const reaches = (from, to) => {
    const seen = new Set([from]);
    for (const name of seen) next.get(name).forEach((each) => seen.add(each));
    return seen.has(to);
  };
  return ["feeds", "posts", "lookup"]
    .flatMap((kind) => edges.filter((edge) => edge.kind === kind))
    .map((edge) => {
      const isReversed = reaches(edge.target, edge.source);
      const [from, to] = isReversed ? [edge.target, edge.source] : [edge.source, edge.target];
      next.get(from).push(to);
      return { edge, from, to, isReversed };
    });
}

/** Each is one past all that lead to it. One that nothing leads to stands just before the first that it leads to. */
function ranksOf(names, links) {
  const ranks = new Map(names.map((name) => [name, 0]));
  for (let late; (late = links.filter(({ from, to }) => ranks.get(to) <= ranks.get(from))).length;) {
    for (const { from, to } of late) ranks.set(to, Math.max(ranks.get(to), ranks.get(from) + 1));
  }
  const led = new Set(links.map((link) => link.to));
  for (const [name, own] of Map.groupBy(links, (link) => link.from)) {
    if (!led.has(name)) ranks.set(name, Math.min(...own.map((link) => ranks.get(link.to))) - 1);
  }
  return ranks;
}

/** Draws each slot towards its neighbours, by turns those on the left and on the right. Gives the height. */
function settle(columns) {
  columns.forEach(pack);
  for (let sweep = 1; sweep <= SWEEPS; sweep++) {
    const isRightward = sweep % 2 === 0;
    for (const column of isRightward ? columns : columns.toReversed()) {
      for (const slot of column) {
        const [near, far] = isRightward ? [slot.before, slot.after] : [slot.after, slot.before];
        if (near.length || far.length) slot.y = mean((near.length ? near : far).map((each) => each.y));
      }
      pack(column.sort((first, second) => first.y - second.y));
    }
  }
  const slots = columns.flat();
  const top = slots.reduce((least, slot) => Math.min(least, slot.y - slot.height / 2), Infinity);
  for (const slot of slots) slot.y = Math.round(slot.y + MARGIN - top);
  return slots.reduce((most, slot) => Math.max(most, slot.y + slot.height / 2), 0) + MARGIN;
}

const mean = (numbers) => numbers.reduce((sum, each) => sum + each, 0) / numbers.length;

/** Slots that would overlap become a stack, which stands where its members on average want it. */
function pack(column) {
  const stacks = [];
  let offset = 0;
  for (const slot of column) {
    slot.offset = offset + slot.height / 2;
    offset += slot.height + ROW_GAP;
    let stack = [slot];
    while (stacks.length && shiftOf(stacks.at(-1)) > shiftOf(stack)) stack = [...stacks.pop(), ...stack];
    stacks.push(stack);
  }
  for (const stack of stacks) {
    const shift = shiftOf(stack);
    for (const slot of stack) slot.y = shift + slot.offset;
  }
}

const shiftOf = (stack) => mean(stack.map((slot) => slot.y - slot.offset));

/** Lookups meet a box below its middle and backward edges above, so that none hides another between the same two. */
function pathOf({ slots, edge, isReversed }) {
  const drop = isReversed ? -14 : edge.kind === "lookup" ? 14 : 0;
  const yOf = (slot) => slot.y + (slot.height ? drop : 0);
  const steps = slots.slice(1).map((slot, index) => {
    const [left, middle] = [leftOf(slot.rank), leftOf(slot.rank) - COLUMN_GAP / 2 - 3];
    const curve = `C${middle} ${yOf(slots[index])} ${middle} ${yOf(slot)} ${left - 6} ${yOf(slot)}`;
    return `${curve}H${slot.height ? left : left + BOX.width}`;
  });
  return `M${leftOf(slots[0].rank) + BOX.width} ${yOf(slots[0])}${steps.join("")}`;
}
