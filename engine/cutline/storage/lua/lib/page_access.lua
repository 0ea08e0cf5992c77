-- Finds and overwrites one player's entry in a page. storage/codec/pages.py describes the format.
-- Changes to a page's structure are in page.lua, which an ordinary update does not load.
local page_access = {}

-- Returns the player's record and the position of the entry, or false. `bytes` is a page, or false.
function page_access.find_record(bytes, template, suffix)
  local match = bytes and string.find(bytes, suffix, 1, true)
  local byte, start, has_template = string.byte, 1, false
  while match do
    local count, length, tag, payload_bytes = byte(bytes, start, start + 3)
    if not count or count == 0 then
      break
    elseif count == 255 and length then
      has_template = string.sub(bytes, start + 2, start + 1 + length) == template
      start = start + 2 + length
    else
      local first, width = start + 4, payload_bytes and length + 1 + payload_bytes or #bytes
      start = first + count * width
      if start > #bytes + 1 then
        error("damaged page: a run extends past its end")
      end
      -- The suffix's bytes can also occur in a header, in a record or across two entries.
      while match and match < start do
        if match >= first and (match - first) % width == 0 and has_template and length + 1 == #suffix then
          return string.char(tag) .. string.sub(bytes, match + length + 1, match + width - 1), match
        end
        match = string.find(bytes, suffix, match + 1, true)
      end
    end
  end
  return false
end

-- Stores `record`, or deletes the player if it is false. `old_record` and `position` must be the results of
-- `find_record` for the current page. `bytes` is that page, or nil if the caller has not read it.
-- Returns whether the page's structure has changed.
function page_access.write_record(key, bytes, old_record, position, template, suffix, record)
  if old_record and record and #old_record == #record and string.byte(old_record) == string.byte(record) then
    redis.call("SETRANGE", key, position + #suffix - 1, string.sub(record, 2))
  elseif old_record or record then
    require("page").replace_entry(key, bytes or redis.call("GET", key), position, template, suffix, record)
    return true
  end
  return false
end

return page_access
