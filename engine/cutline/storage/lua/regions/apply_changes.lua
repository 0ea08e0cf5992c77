-- Applies a range of another region's outbox to one shard. The position is stored atomically with the
-- changes, so each change is applied once however many relays run.
-- Keys and ARGV[1..2]: see shard.lua.
--   ARGV[3]  "submit", the action that keep_rule.lua reads
--   ARGV[4]  a MessagePack list of parts. A part is {writes, their hashes, overrides, their hashes, the
--            source's version vector or false, the position before the writes}. Writes and overrides have the
--            outbox's format. The position is false for a legacy entry.
-- Request:
--   periods, hashes, spare_splits   the periods, with the id hashes and spare buckets declared for each
--   epoch_us          the creation time of the source board
--   labels, segments_named, codes_revision   the segment labels that the records use. See membership.lua.
--   source, from, to  the source region, and its {position, token} before and after the range. Without
--                     `source`, the writes are complete records that seed a new board.
--   other_regions     the names of all other regions
--   entered_periods   by encoded id, the set of periods declared for a ban or an erasure. See
--                     player_removal.lua.
--   acknowledgement   {the source's time in seconds, its positions} as of `to` or earlier, or false
--   tokens            by position, the token of each entry with overrides, after which the script may stop
--   grace_us          see submit_log.rotate_if_acknowledged
--   heartbeat         also prune expired data
--   forced            apply the changes even if the submits that they conflict with are no longer logged
-- Payload: {cleanup_due, {has_pending_moves, whether more acknowledged overrides can be pruned, the
-- {position, token} reached}}.
local shard = require("shard")
local common = require("common")
local replica = require("replica")
local replication_progress = require("replication_progress")

local request, call = shard.request, redis.call
local KIND, ENCODED_ID, POSITIONS = 4, 5, 11
local WRITES, WRITE_HASHES, OVERRIDES, OVERRIDE_HASHES, SOURCE_VECTOR, START_POSITION = 1, 2, 3, 4, 5, 6
-- Indexes into the result of replication_progress.get_progress.
local POSITION, TOKEN, VERSION_VECTOR, ARRIVED_S, ACKNOWLEDGED = 1, 2, 3, 4, 5
-- Each override replays its player's logged submits. The script stops early once it has read this many.
local MAX_REPLAYED_SUBMITS = 2000
local open_periods, periods_by_name, outdated_reply = replica.open_periods()
if outdated_reply then
  return outdated_reply
end
local parts, change_count = cmsgpack.unpack(ARGV[4]), 0

-- Returns whether every removal step for `override` has run, and the remaining periods were declared.
local function is_cleared(override)
  local LAST_PERIOD, ENTERED_PERIODS = 1, 2
  local player_removal, encoded_id = require("player_removal"), override[ENCODED_ID]
  local removal_progress = player_removal.get_progress(encoded_id, override)
  for name in pairs(removal_progress and removal_progress[ENTERED_PERIODS] or {}) do
    if not (request.entered_periods[encoded_id] and request.entered_periods[encoded_id][name]) then
      return false
    end
  end
  return removal_progress and removal_progress[LAST_PERIOD] == player_removal.END
end

-- Returns the status with which to reject `part`, or nil if it can be applied.
local function check_part(part)
  local retention = require("outbox").retention
  for _, override in ipairs(part[OVERRIDES]) do
    if not require("overrides").is_applied(override) then
      local dropped = not request.forced and override[POSITIONS] and retention.dropped
      if dropped and not replication_progress.has_reached(override[POSITIONS], dropped) then
        return "history"
      elseif (override[KIND] == "ban" or override[KIND] == "erase") and not is_cleared(override) then
        return "periods"
      end
    end
  end
  for row = 1, retention.lost_s and not request.forced and #part[WRITE_HASHES] or 0 do
    local key = part[WRITES][4 * row]
    if key and key[1] < retention.lost_s - require("counted_keys").CLOCK_MARGIN_S then
      return "history"
    end
  end
end

local progress = request.source and replication_progress.get_progress(request.source)
if progress then
  local rejection = (progress[POSITION] ~= request.from[1] or progress[TOKEN] ~= request.from[2])
    and "position_conflict"
  rejection = rejection or replica.get_blocking_status()
  for _, part in ipairs(parts) do
    rejection = rejection or check_part(part)
  end
  if rejection then
    return common.reject_request(rejection)
  end
end
if request.labels[1] and request.codes_revision ~= shard.rules.revision then
  -- A code may have been freed, so the relay must translate the records again.
  return common.reject_request("position_conflict")
elseif request.labels[1] then
  require("segment_values").ensure_labels(request.labels, request.segments_named)
end

local function copy_records()
  for _, part in ipairs(parts) do
    for row, hash in ipairs(part[WRITE_HASHES]) do
      local period, encoded_id, record =
        periods_by_name[part[WRITES][4 * row - 3]], part[WRITES][4 * row - 2], part[WRITES][4 * row - 1]
      local old_record, key = replica.find_record(period, hash, encoded_id)
      replica.store_record(
        period,
        key,
        hash,
        encoded_id,
        old_record,
        record and replica.convert_remote_record(record)
      )
      change_count = change_count + 1
    end
  end
end

-- Returns whether moves are pending, and whether more acknowledged overrides can be pruned.
local function merge_parts()
  local merge, outbox, should_prune = require("merge"), require("outbox"), not parts[1]
  local submit_log, to = require("submit_log"), request.to
  shard.outbox, merge.periods, merge.acknowledged = outbox, periods_by_name, progress[VERSION_VECTOR]
  for _, part in ipairs(parts) do
    local writes, merge_write = part[WRITES], merge.merge_write
    for row, hash in ipairs(part[WRITE_HASHES]) do
      local position = part[START_POSITION] and part[START_POSITION] + row
      merge_write(
        writes[4 * row - 3],
        writes[4 * row - 2],
        hash,
        writes[4 * row - 1],
        writes[4 * row],
        position
      )
    end
    for index, override in ipairs(part[OVERRIDES]) do
      merge.merge_override(override, part[OVERRIDE_HASHES][index])
    end
    for region, count in pairs(part[SOURCE_VECTOR] or {}) do
      progress[VERSION_VECTOR][region] = math.max(progress[VERSION_VECTOR][region] or 0, count)
    end
    change_count, should_prune =
      change_count + #part[WRITE_HASHES] + #part[OVERRIDES], should_prune or part[OVERRIDES][1]
    local end_position = part[START_POSITION]
      and part[OVERRIDES][1]
      and part[START_POSITION] + #part[WRITE_HASHES] + #part[OVERRIDES]
    if end_position and submit_log.read_count > MAX_REPLAYED_SUBMITS then
      to = { end_position, request.tokens[end_position] }
      break
    end
  end
  progress[POSITION], progress[TOKEN] = to[1], to[2]
  if request.acknowledgement and to[1] == request.to[1] then
    progress[ARRIVED_S], progress[ACKNOWLEDGED] = unpack(request.acknowledgement)
  end
  call("HSET", replication_progress.KEY, "from:" .. request.source, cmsgpack.pack(progress))
  local other_progresses, version_vectors, arrived_s = {}, {}, math.huge
  for _, region in ipairs((should_prune or request.heartbeat) and request.other_regions or {}) do
    local other = replication_progress.get_progress(region)
    other_progresses[region], version_vectors[region], arrived_s =
      other, other[VERSION_VECTOR], math.min(arrived_s, other[ARRIVED_S])
  end
  local has_pending_moves = merge.queue_moves()
  submit_log.flush_chunks()
  outbox.flush_entry()
  submit_log.enforce_limit(request.source, progress[POSITION])
  if request.heartbeat then
    call("HSET", replication_progress.KEY, "arrived", arrived_s)
    submit_log.rotate_if_acknowledged(other_progresses, request.grace_us)
  end
  return has_pending_moves, should_prune and require("overrides").prune_acknowledged(version_vectors) or false
end

-- Pruning runs first, because it would treat a period that this script has yet to store as dropped.
if request.heartbeat then
  require("counted_keys").prune_keys(1000)
  require("exact_totals").prune_totals()
end
local has_pending_moves, has_more_to_prune = (progress and merge_parts or copy_records)()
local reached = progress and { progress[POSITION], progress[TOKEN] } or { 0, 0 }
return replica.save_and_reply(
  open_periods,
  change_count,
  { has_pending_moves or false, has_more_to_prune or false, reached }
)
