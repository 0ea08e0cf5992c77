-- Logs each player's recent submits on a board with regions, so that an override from another region can
-- replace only the submits that its region had seen. An *item* is {region, position in that region's outbox,
-- sort value, tiebreak, timestamp, key name, key second}, with false for absent values. The key is as in
-- counted_keys.lua.
--
-- The log has two generations, the hashes `submits` and `old_submits`. The field "0:PERIOD:ENCODED_ID" has a
-- player's newest items, concatenated. Earlier chunks are under "1:..." and up, and their count under
-- "n:...". A *rotation* deletes the old generation and renames the current one to it. Its state is the field
-- `retention` of the hash `regions`:
--   checkpoint, checkpoint_s, arrived_s   at the last rotation: the positions, the time, and the second
--                                         before which every region's writes had arrived
--   required, due_us   set once every region has acknowledged `checkpoint`: the positions that this shard
--                      must reach, and the time that it must wait for, before the next rotation
--   dropped            the positions up to which items have been deleted
--   horizon_s          see counted_keys.lua
--   lost_s             `horizon_s` as of the last rotation that `relay_limit` forced
local shard = require("shard")
local common = require("common")
local outbox = require("outbox")

-- `read_count` is the number of items that this script has read.
local submit_log = { read_count = 0 }
local CURRENT, OLD, CHUNK_BYTES = "submits", "old_submits", 1000
local REGION, POSITION, KEY_NAME, KEY_SECOND = 1, 2, 6, 7
-- The newest chunks that this script has changed, by "PERIOD:ENCODED_ID". flush_chunks stores them.
local newest_chunks = {}

local function get_field(generation, name)
  return redis.call("HGET", shard.key_prefix .. generation, name)
end

local function append_item(period, encoded_id, item)
  local name = period .. ":" .. encoded_id
  local chunk = newest_chunks[name] or get_field(CURRENT, "0:" .. name) or ""
  if #chunk > CHUNK_BYTES then
    local number = string.format("%d", (get_field(CURRENT, "n:" .. name) or 0) + 1)
    outbox.set_field(CURRENT, "n:" .. name, number)
    outbox.set_field(CURRENT, number .. ":" .. name, chunk)
    chunk = ""
  end
  newest_chunks[name], shard.work = chunk .. cmsgpack.pack(item), shard.work + 3
end

function submit_log.add_item(
  period,
  encoded_id,
  region,
  position,
  sort_value,
  tiebreak,
  timestamp_us,
  key_name,
  key_second
)
  tiebreak, timestamp_us = tiebreak or false, shard.rules.has_timestamps and timestamp_us or 0
  append_item(
    period,
    encoded_id,
    { region, position, sort_value, tiebreak, timestamp_us, key_name, key_second }
  )
end

-- Deletes a player's chunks from one generation, and adds their items to `items`.
local function pop_items(generation, name, newest_chunk, items)
  newest_chunk = newest_chunk or get_field(generation, "0:" .. name)
  if newest_chunk then
    for number = 0, tonumber(get_field(generation, "n:" .. name)) or 0 do
      local chunk = number == 0 and newest_chunk or get_field(generation, number .. ":" .. name)
      for _, item in ipairs({ cmsgpack.unpack(chunk) }) do
        items[#items + 1] = item
      end
      outbox.set_field(generation, number .. ":" .. name, false)
    end
    outbox.set_field(generation, "n:" .. name, false)
  end
end

-- Deletes a player's items up to `positions`, or all of them if it is nil. Returns the remaining items, and a
-- map from each keyed item to its status. See counted_keys.add_remote_use.
function submit_log.discard_items(period, encoded_id, positions)
  local name, items, remaining, by_key, statuses = period .. ":" .. encoded_id, {}, {}, {}, {}
  pop_items(OLD, name, nil, items)
  pop_items(CURRENT, name, newest_chunks[name], items)
  newest_chunks[name], shard.work = nil, shard.work + 3 + #items
  submit_log.read_count = submit_log.read_count + #items
  for _, item in ipairs(items) do
    local key_name = item[KEY_NAME]
    if key_name then
      by_key[key_name] = by_key[key_name] or { items = {}, seconds = {} }
    end
    if positions and item[POSITION] > (positions[item[REGION]] or 0) then
      remaining[#remaining + 1] = item
      append_item(period, encoded_id, item)
      if key_name then
        table.insert(by_key[key_name].items, item)
        table.insert(by_key[key_name].seconds, item[KEY_SECOND])
      end
    end
  end
  for key_name, uses in pairs(by_key) do
    for index, status in ipairs(require("counted_keys").replace_uses_except(key_name, uses.seconds)) do
      statuses[uses.items[index]] = status
    end
  end
  return remaining, statuses
end

local function save_retention(retention)
  outbox.retention = retention
  redis.call("HSET", outbox.KEY, "retention", cmsgpack.pack(retention))
end

local function rotate_log(is_forced)
  local previous, now_s = outbox.retention, math.floor(common.get_time_us() / 1e6)
  redis.call("UNLINK", shard.key_prefix .. OLD)
  if redis.call("EXISTS", shard.key_prefix .. CURRENT) == 1 then
    redis.call("RENAME", shard.key_prefix .. CURRENT, shard.key_prefix .. OLD)
  end
  save_retention({
    checkpoint = require("replication_progress").get_positions(),
    checkpoint_s = now_s,
    arrived_s = math.min(now_s, tonumber(redis.call("HGET", outbox.KEY, "arrived")) or 0),
    dropped = previous.checkpoint,
    horizon_s = is_forced and previous.checkpoint_s or previous.arrived_s,
    lost_s = is_forced and previous.checkpoint_s or previous.lost_s,
  })
end

-- Stores the changed chunks. Must be called before outbox.flush_entry, which appends their after-images.
function submit_log.flush_chunks()
  for name, chunk in pairs(newest_chunks) do
    outbox.set_field(CURRENT, "0:" .. name, chunk)
  end
end

-- Rotates the log without acknowledgements if `region` is over `relay_limit` changes past the checkpoint,
-- since a region that far behind must be seeded anyway. Must be called after `position` has been stored. Does
-- nothing during a seed.
function submit_log.enforce_limit(region, position)
  local checkpoint = outbox.retention.checkpoint
  if position - (checkpoint and checkpoint[region] or 0) > outbox.limit and not outbox.after_images then
    rotate_log(true)
  end
end

-- Rotates the log once every region in `other_progresses` has acknowledged the checkpoint. `grace_us` delays
-- the rotation, because a failover can move a region back behind its acknowledgement.
function submit_log.rotate_if_acknowledged(other_progresses, grace_us)
  local replication_progress, retention = require("replication_progress"), outbox.retention
  if not retention.required then
    local required = {}
    for _, progress in pairs(other_progresses) do
      local acknowledged = progress[5]
      if
        not (acknowledged and replication_progress.has_reached(acknowledged, retention.checkpoint or {}))
      then
        return
      end
      for region, position in pairs(acknowledged) do
        required[region] = math.max(required[region] or 0, position)
      end
    end
    retention.required, retention.due_us = required, common.get_time_us() + grace_us
    save_retention(retention)
  end
  -- Wait for the submits that overrides have seen: a keyed one makes merge.lua read the log on arrival.
  local is_due = common.get_time_us() >= retention.due_us and not outbox.after_images
  if
    is_due and replication_progress.has_reached(replication_progress.get_positions(), retention.required)
  then
    rotate_log(false)
  end
end

return submit_log
