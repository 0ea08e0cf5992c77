-- Adds new players to a period that only this load has written to, from pages that the caller has encoded.
-- Every call leaves the period consistent, so reads are unaffected and the ordinary write path can take over.
--   ARGV[3]     the summary that includes the new players, or empty if they all enter the tier
--   ARGV[4...]  whole pages, with the players that they already have. Their keys are the last of KEYS.
-- Request:
--   periods (one), checkpoint ({job, position}), token (unique per call), last_timestamp_us
--   player_count, fraction_count   the number of new players, and of their sort values that are not integers
--   sort_values, hashes, encoded_ids, records   columns of the players who enter the tier or, with a summary,
--                        of those who may belong in the neighbour sample
--   stride               with a summary: the minimum stride of the sample. The fields of compaction.lua come
--                        with it, except for the position in the log.
--   ids_to_check         the ids of all new players. They are required if the shard has bans.
--   segment_changes      the players' entries for the segment log, with `labels`, `segments_named` and
--                        `codes_revision` as in membership.lua
-- Payload: the stored hints of compaction.lua, or false if another writer has changed the period and nothing
-- was stored.
local shard = require("shard")
local common = require("common")
local members = require("member")
local periods = require("period")
local sample = require("sample")
local tier = require("tier")
local checkpoints = require("checkpoints")

if shard.is_redefined() then
  return common.reject_request("redefined")
end
local request = shard.request
local period = periods.open_period(request.periods[1])
local state, has_summary = period.state, ARGV[3] ~= ""
local job, position = request.checkpoint[1], request.checkpoint[2]
local FIRST_PAGE_ARGUMENT, MAX_COMMAND_ARGUMENTS = 4, 1000

local function may_have_banned_player()
  local key, encoded_ids = shard.key_prefix .. "bans", request.ids_to_check
  if not encoded_ids then
    return redis.call("EXISTS", key) == 1
  end
  for first = 1, #encoded_ids, MAX_COMMAND_ARGUMENTS do
    local last = math.min(first + MAX_COMMAND_ARGUMENTS - 1, #encoded_ids)
    if math.max(unpack(redis.call("SMISMEMBER", key, unpack(encoded_ids, first, last)))) == 1 then
      return true
    end
  end
  return false
end

local function can_continue_load()
  local last_load = state.last_load
  if
    state.migration_cursor
    or (state.closed and state.lock_owner ~= job)
    or state.drop_cursor
    or state.drop_plan
    or state.rebuild_cursor
    or state.bucket_count ~= period.assumptions[2]
    -- Players enter the tier until it overflows, which sets the cutoff. All later ones rank behind it.
    or has_summary ~= (state.admission_cutoff < math.huge)
    or checkpoints.get_position(shard.key_prefix, job) ~= position
    or (request.segment_changes and request.codes_revision ~= shard.rules.revision)
    or common.get_board_lock_owner()
    or may_have_banned_player()
  then
    return false
  elseif position == 0 then
    return state.player_count == 0
  end
  return last_load
    and last_load.job == job
    and last_load.position == position
    and last_load.change_count == state.change_count
end

local function add_to_tier()
  local sort_values, encoded_ids, records = request.sort_values, request.encoded_ids, request.records
  for first = 1, #sort_values, MAX_COMMAND_ARGUMENTS / 2 do
    local arguments = {}
    for row = first, math.min(first + MAX_COMMAND_ARGUMENTS / 2 - 1, #sort_values) do
      local index = 2 * (row - first)
      arguments[index + 1] = sort_values[row]
      arguments[index + 2] = members.build_member(encoded_ids[row], records[row])
      period.top_changed = period.top_changed or sort_values[row] <= state.top_cutoff
    end
    state.tier_size = state.tier_size + redis.call("ZADD", period.tier_key, unpack(arguments))
  end
end

local function add_outside_tier()
  -- No other writer has changed the period, so the summary covers the whole log, whoever compacted it last.
  request.log_bytes, request.log_checksum = state.log_bytes, state.log_checksum
  if not require("compaction").store_summary(period) then
    return false
  end
  local live = state.live
  while live.stride < request.stride do
    sample.double_stride(period.key_prefix, live)
  end
  for row, sort_value in ipairs(request.sort_values) do
    if request.hashes[row] % live.stride == 0 then
      local member = members.build_member(request.encoded_ids[row], request.records[row])
      sample.add_member(period.key_prefix, live, sort_value, member)
    end
  end
  period.top_changed = state.admission_cutoff <= state.top_cutoff
  return true
end

local is_resent = state.last_load and state.last_load.token == request.token
if not is_resent then
  if not can_continue_load() then
    return periods.build_reply("ok", { period })
  end
  -- The module sketches are sized for the new player count.
  state.player_count = state.player_count + request.player_count
  if not has_summary then
    add_to_tier()
  elseif not add_outside_tier() then
    return periods.build_reply("ok", { period })
  end
  state.fraction_count = state.fraction_count + request.fraction_count
  for index = FIRST_PAGE_ARGUMENT, #ARGV do
    redis.call("SET", KEYS[#KEYS - #ARGV + index], ARGV[index])
  end
  if request.segment_changes then
    require("segment_values").ensure_labels(request.labels, request.segments_named)
    require("segment_log").flush_changes(period, false, request.segment_changes)
  end
  if
    request.last_timestamp_us > (tonumber(redis.call("HGET", shard.key_prefix .. "writers", "stamp")) or 0)
  then
    redis.call("HSET", shard.key_prefix .. "writers", "stamp", request.last_timestamp_us)
  end
  position = position + request.player_count
  state.last_load =
    { job = job, position = position, change_count = state.change_count + 1, token = request.token }
  tier.save_period(period, not has_summary and request.player_count)
  checkpoints.set_position(period.key_prefix, job, position)
end
-- On a resend this write is what a following WAIT waits for.
checkpoints.set_position(
  shard.key_prefix,
  job,
  is_resent and checkpoints.get_position(shard.key_prefix, job) or position
)
return periods.build_reply("ok", { period }, redis.call("GET", period.key_prefix .. "hints") or "")
